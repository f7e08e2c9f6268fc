// "GPU memory" is host memory behind an address that faults if the host uses it.
#include <stdint.h>

#define DEVICE_TAG (1ULL << 54)

static inline int is_device(uint64_t p) { return (p & DEVICE_TAG) != 0; }
static inline char *backing(uint64_t p) { return (char *)(p & ~DEVICE_TAG); }
