// A stand-in for libcuda with two GPUs. See cudatest.go.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device.h"

enum { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, NOT_FOUND = 500 };
enum { GPUS = 2, QUEUE = 64 };

struct stream {
	int queued;
	struct { void *to; const void *from; size_t size; } copies[QUEUE];
};

static __thread uintptr_t current;
static __thread struct stream default_stream;

#define NEED_CONTEXT if (!current) return INVALID_CONTEXT

int cuInit(unsigned flags) { return flags ? INVALID_VALUE : OK; }
int cuDeviceGetCount(int *count) { *count = GPUS; return OK; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return ordinal < GPUS ? OK : INVALID_DEVICE; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Stand-in GPU %d", device); return OK; }
int cuDevicePrimaryCtxRetain(uintptr_t *context, int device) { *context = device + 1; return OK; }
int cuDevicePrimaryCtxRelease_v2(int device) { return device < GPUS ? OK : INVALID_DEVICE; }
int cuCtxSetCurrent(uintptr_t context) { current = context; return OK; }

int cuGetErrorName(int code, const char **name) {
	switch (code) {
	case INVALID_VALUE: *name = "CUDA_ERROR_INVALID_VALUE"; return OK;
	case OUT_OF_MEMORY: *name = "CUDA_ERROR_OUT_OF_MEMORY"; return OK;
	case INVALID_CONTEXT: *name = "CUDA_ERROR_INVALID_CONTEXT"; return OK;
	}
	return INVALID_VALUE;
}

int cuMemHostAlloc(void **p, size_t size, unsigned flags) {
	NEED_CONTEXT;
	if (!size || flags) return INVALID_VALUE;
	if (size > 1ULL << 36 || posix_memalign(p, 1 << 16, size)) return OUT_OF_MEMORY;
	memset(*p, 0xAA, size);
	return OK;
}

int cuMemFreeHost(void *p) { NEED_CONTEXT; free(p); return OK; }

int cuMemAlloc_v2(uint64_t *p, size_t size) {
	int status = cuMemHostAlloc((void **)p, size, 0);
	if (status == OK) *p |= DEVICE_TAG;
	return status;
}

int cuMemFree_v2(uint64_t p) { return is_device(p) ? cuMemFreeHost(backing(p)) : INVALID_VALUE; }

int cuStreamCreate(struct stream **s, unsigned flags) {
	NEED_CONTEXT;
	*s = calloc(1, sizeof **s);
	return flags > 1 ? INVALID_VALUE : OK;
}

int cuStreamSynchronize(struct stream *s) {
	NEED_CONTEXT;
	if (!s) s = &default_stream;
	for (int i = 0; i < s->queued; i++) memcpy(s->copies[i].to, s->copies[i].from, s->copies[i].size);
	s->queued = 0;
	return OK;
}

int cuStreamDestroy_v2(struct stream *s) { NEED_CONTEXT; free(s); return OK; }

static int enqueue(struct stream *s, void *to, const void *from, size_t size) {
	NEED_CONTEXT;
	if (!s) s = &default_stream;
	if (s->queued == QUEUE) cuStreamSynchronize(s);
	s->copies[s->queued].to = to;
	s->copies[s->queued].from = from;
	s->copies[s->queued++].size = size;
	return OK;
}

int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size, struct stream *s) {
	return is_device(to) ? enqueue(s, backing(to), from, size) : INVALID_VALUE;
}

int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, struct stream *s) {
	return is_device(from) ? enqueue(s, to, backing(from), size) : INVALID_VALUE;
}

// The only kernel there is: checksum.ptx, restated in C.
int cuModuleLoadData(void **module, const char *image) {
	NEED_CONTEXT;
	*module = &current;
	return strstr(image, ".entry checksum(") ? OK : INVALID_VALUE;
}

int cuModuleUnload(void *module) { return module ? OK : INVALID_VALUE; }

int cuModuleGetFunction(void **function, void *module, const char *name) {
	*function = module;
	return strcmp(name, "checksum") ? NOT_FOUND : OK;
}

int cuLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
		   unsigned shared, struct stream *s, uint64_t **arguments, void **extra) {
	NEED_CONTEXT;
	if (!function || !gx || !bx || bx > 1024 || gy * gz * by * bz != 1 || shared || extra) return INVALID_VALUE;
	cuStreamSynchronize(s);
	uint64_t *words = (uint64_t *)backing(*arguments[0]), *sum = (uint64_t *)backing(*arguments[2]);
	for (uint64_t i = 0; i < *arguments[1]; i++) *sum += words[i] * (2 * i + 1);
	return OK;
}
