// A stand-in for libcufile that does POSIX I/O and counts it as it is told. See cudatest.go.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "device.h"

enum { NOT_INITIALIZED = 5001, POINTER_INVALID = 5012, INVALID_VALUE = 5022, NOT_REGISTERED = 5027, PINNING_FAILED = 5036 };

typedef struct { int err, cuda; } status;
struct description { int type; union { int fd; void *handle; }; void *ops; };
struct counts { uint64_t bytes, rates[3], total, p2p, nvfs, posix, unaligned, routed; };

static struct {
	uint64_t level2[64 + 2 * 32];
	uint32_t gpus;
	struct {
		char uuid[16];
		struct counts read;
		uint64_t sparse, inlined, read_errors;
		struct counts write;
		uint64_t write_errors, mappings[5];
	} gpu[16];
} stats = {.gpus = 2};

static int opened, level, counting;

static int is(const char *variable, const char *value) {
	const char *set = getenv(variable);
	return set && !strcmp(set, value);
}

static status result(int err) { return (status){err, 0}; }
static status unless_failing(const char *call, int err) { return result(is("STANDIN_CUFILE_FAIL", call) ? err : 0); }

status cuFileGetVersion(int *version) { *version = 1150; return result(0); }
status cuFileDriverOpen(void) { opened = 1; return unless_failing("open", NOT_INITIALIZED); }
status cuFileDriverClose_v2(void) { opened = 0; return result(0); }

status cuFileHandleRegister(intptr_t *handle, struct description *d) {
	if (!opened) return result(NOT_INITIALIZED);
	if (d->type != 1 || d->ops) return result(INVALID_VALUE);
	*handle = d->fd + 1;
	return unless_failing("register", NOT_REGISTERED);
}

void cuFileHandleDeregister(intptr_t handle) { (void)handle; }

status cuFileBufRegister(uint64_t p, size_t size, int flags) {
	if (!is_device(p) || !size || flags) return result(POINTER_INVALID);
	return unless_failing("buffer", PINNING_FAILED);
}

status cuFileBufDeregister(uint64_t p) { return result(is_device(p) ? 0 : POINTER_INVALID); }

#define ADD(counter, n) __atomic_fetch_add(&(counter), n, __ATOMIC_RELAXED)

static ssize_t count(struct counts *c, uint64_t *errors, ssize_t n) {
	const char *path = "STANDIN_CUFILE_PATH";
	if (level < 3 || !counting || is(path, "none")) return n;
	if (n < 0) {
		ADD(*errors, 1);
		return n;
	}
	ADD(c->bytes, n);
	uint64_t turn = ADD(c->total, 1) % 2;
	if (is(path, "p2p")) ADD(c->p2p, 1);
	else if (is(path, "nvfs") || (is(path, "mixed") && turn)) ADD(c->nvfs, 1);
	else ADD(c->posix, 1);
	return n;
}

ssize_t cuFileRead(intptr_t handle, uint64_t p, size_t size, off_t offset, off_t within) {
	if (!is_device(p)) return -POINTER_INVALID;
	return count(&stats.gpu[0].read, &stats.gpu[0].read_errors, pread(handle - 1, backing(p) + within, size, offset));
}

ssize_t cuFileWrite(intptr_t handle, uint64_t p, size_t size, off_t offset, off_t within) {
	if (!is_device(p)) return -POINTER_INVALID;
	return count(&stats.gpu[0].write, &stats.gpu[0].write_errors, pwrite(handle - 1, backing(p) + within, size, offset));
}

#ifndef NO_STATS
status cuFileSetStatsLevel(int to) { level = to; return result(0); }
status cuFileStatsStart(void) { counting = opened; return result(opened ? 0 : NOT_INITIALIZED); }

status cuFileGetStatsL3(void *out) {
	if (level < 3) return result(INVALID_VALUE);
	memcpy(out, &stats, sizeof stats);
	return unless_failing("stats", INVALID_VALUE);
}
#endif
