// An application that knows nothing of gpufeed. Its arguments are steps. See library.go.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct { int err, cuda; } status;
struct description { int type; union { int fd; void *handle; }; void *ops; };

static void *symbol(const char *name) {
	static void *library;
	if (!library) {
		if (!(library = dlopen(getenv("STANDIN_LIBRARY"), RTLD_NOW))) exit(90);
		((status (*)(void))dlsym(library, "cuFileDriverOpen"))();
	}
	return dlsym(library, name);
}

static void transfer(const char *step, const char *path, size_t size, long times) {
	struct description d = {1, {open(path, O_RDWR | O_CREAT, 0644)}, NULL};
	char *buffer = calloc(1, size);
	intptr_t handle;
	if (d.fd < 0) exit(91);
	if (!strncmp(step, "cuFile", 6)) {
		if (((status (*)(intptr_t *, void *))symbol("cuFileHandleRegister"))(&handle, &d).err) exit(7);
		ssize_t (*call)(intptr_t, void *, size_t, off_t, off_t) = symbol(step);
		while (times--) call(handle, buffer, size, 0, 0);
	} else if (!strcmp(step, "mmap")) {
		if (mmap(NULL, size, PROT_READ, MAP_PRIVATE, d.fd, 0) == MAP_FAILED) exit(92);
	} else {
		while (times--)
			if ((strcmp(step, "write") ? pread(d.fd, buffer, size, 0) : pwrite(d.fd, buffer, size, 0)) < 0) exit(93);
	}
	close(d.fd);
	free(buffer);
}

int main(int count, char **words) {
	for (int i = 1; i < count; i++) {
		if (!strcmp(words[i], "fork")) {
			if (!fork()) continue;
			wait(NULL);
			return 0;
		} else if (!strcmp(words[i], "start")) {
			symbol("cuFileDriverOpen");
		} else if (!strcmp(words[i], "batch")) {
			((status (*)(void))symbol("cuFileBatchIOSubmit"))();
		} else if (!strcmp(words[i], "pause")) {
			puts("paused");
			fflush(stdout);
			getchar();
		} else {
			transfer(words[i], words[i + 1], atol(words[i + 2]), atol(words[i + 3]));
			i += 3;
		}
	}
	return 0;
}
