// A stand-in for libcufile with its USDT notes and its log. It does plain I/O on host memory and
// reports whichever path it is told to. See library.go.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#ifdef NO_PROBES
#define STAP_PROBE6(...)
#define STAP_PROBE7(...)
#else
#include <sys/sdt.h>
#endif

enum level { ERROR, INFO, TRACE };
enum { PIECE = 1 << 20, TRUNCATE_AT = 32 << 20 };

typedef struct { int err, cuda; } status;
struct description { int type; union { int fd; void *handle; }; void *ops; };
struct request { char *buffer; int fd, gpu; off_t offset, within; size_t size; };

static enum level level;
static char log_path[4096];
static int log_fd = -1;

static int is(const char *variable, const char *value) {
	const char *set = getenv(variable);
	return set && !strcmp(set, value);
}

// The real library takes a fifth of a second to start and seconds to fill its log. Waiting until
// gpufeed has taken the log stands in for that time, however busy the machine is.
static void open_log(int how) {
	log_fd = open(log_path, O_WRONLY | O_CREAT | how, 0666);
	for (struct stat s; getenv("STANDIN_WAIT") && !fstat(log_fd, &s) && s.st_nlink;) usleep(1000);
}

static void say(enum level at, const char *format, ...) {
	if (at > level || log_fd < 0) return;
	if (lseek(log_fd, 0, SEEK_CUR) > TRUNCATE_AT) {
		close(log_fd);
		open_log(O_TRUNC);
	}
	char line[512];
	int n = sprintf(line, " 01-01-2027 00:00:00:7 [pid=%d tid=%ld] %s  0:1 ", getpid(), syscall(SYS_gettid),
	                at == ERROR ? "ERROR" : at == INFO ? "INFO" : "TRACE");
	va_list arguments;
	va_start(arguments, format);
	n += vsprintf(line + n, format, arguments);
	va_end(arguments);
	line[n++] = '\n';
	if (write(log_fd, line, n) < 0) abort();
}

static void configure(void) {
	char text[1 << 16] = "", dir[2048] = ".";
	FILE *file = getenv("CUFILE_ENV_PATH_JSON") ? fopen(getenv("CUFILE_ENV_PATH_JSON"), "r") : NULL;
	if (file) {
		text[fread(text, 1, sizeof text - 1, file)] = 0;
		fclose(file);
	}
	if (strstr(text, "\"dir\"")) sscanf(strstr(text, "\"dir\""), "\"dir\": \"%2047[^\"]", dir);
	snprintf(log_path, sizeof log_path, "%s/cufile_%d_2027-01-01.00:00:00.log", dir, getpid());
	if (getenv("CUFILE_LOGFILE_PATH")) snprintf(log_path, sizeof log_path, "%s", getenv("CUFILE_LOGFILE_PATH"));
	const char *named = getenv("CUFILE_LOGGING_LEVEL") ? getenv("CUFILE_LOGGING_LEVEL") : text;
	level = strstr(named, "TRACE") ? TRACE : strstr(named, "INFO") ? INFO : ERROR;
}

status cuFileDriverOpen(void) {
	configure();
	open_log(O_APPEND);
	say(INFO, "nvidia_fs driver open invoked");
	say(INFO, "GDS release version: 1.15.1.6");
	while (is("STANDIN_FAIL", "hang")) pause();
	if (is("STANDIN_FAIL", "crash")) raise(SIGKILL);
	if (is("STANDIN_READ", "compat") && is("STANDIN_WRITE", "compat")) say(ERROR, "running in compatible mode");
	say(TRACE, "POSIX buffer pool initialized for GPU 0");
	say(INFO, "CUFile initialization complete");
	return (status){0, 0};
}

status cuFileHandleRegister(intptr_t *handle, struct description *d) {
	struct stat s;
	fstat(d->fd, &s);
	if (is("STANDIN_FAIL", "udev")) {
		say(ERROR, "udev property not found: ID_FS_USAGE sda");
		say(ERROR, "error getting volume attributes error for device: dev_no: %u:%u", major(s.st_dev), minor(s.st_dev));
		say(ERROR, "cuFileHandleRegister GDS not supported or disabled by config, using cuFile posix read/write with compat mode enabled");
		say(ERROR, "cuFileHandleRegister error: internal error");
		return (status){5030, 0};
	}
	say(TRACE, "Found cached Volume Attributes for device: dev_no: %u:%u isDFS: 0", major(s.st_dev), minor(s.st_dev));
	say(TRACE, "cuFile DIO status for file descriptor %d DirectIO supported", d->fd);
	say(TRACE, "cuFileHandleRegister success");
	*handle = d->fd + 1;
	return (status){0, 0};
}

// A request is passed by pointer and not inlined, so the probes get memory operands as the real ones do.
__attribute__((noinline)) static void staged(volatile struct request *r, int writing, int retry) {
	const char *verb = writing ? "write" : "read";
	ssize_t n = writing ? pwrite(r->fd, r->buffer, r->size, r->offset) : pread(r->fd, r->buffer, r->size, r->offset);
	if (r->gpu < 0) say(TRACE, "allocate posix buffer nvinfo 0x1 host_mem: true");
	say(TRACE, "cufile_posix_%s done fd: %d  %s: %zd", verb, r->fd, writing ? "ret" : "result", n);
	if (retry) STAP_PROBE7(cufio_core, cufio_px_io_retry, (unsigned char)writing, r->fd, r->offset, r->size, r->within, n, r->gpu);
	else if (writing) STAP_PROBE6(cufio_core, cufio_px_write, r->fd, r->offset, r->size, r->within, n, r->gpu);
	else STAP_PROBE6(cufio_core, cufio_px_read, r->fd, r->offset, r->size, r->within, n, r->gpu);
}

// Like DMA, this makes no system call that moves data. It moves none, either.
__attribute__((noinline)) static void direct(volatile struct request *r, int writing, const char *path) {
	unsigned char bounce = !strcmp(path, "bounce");
	ssize_t n = !strcmp(path, "error") || !strcmp(path, "retry") ? -95 : (ssize_t)r->size;
	if (!strcmp(path, "silent")) return;
	say(TRACE, "nvfs_io_submit file_offset %ld size %zu gpu_offset 0 nvbuf 0x1 is_unaligned %d", r->offset, r->size, bounce);
	if (n < 0) say(ERROR, "IOCTL failed io-type %d ret %zd", writing, n);
	if (!strcmp(path, "rdma") && !writing) STAP_PROBE7(cufio_core, cufio_rdma_read, r->fd, r->offset, r->size, r->within, n, r->gpu, bounce);
	else if (!strcmp(path, "rdma")) STAP_PROBE7(cufio_core, cufio_rdma_write, r->fd, r->offset, r->size, r->within, n, r->gpu, bounce);
	else if (!writing) STAP_PROBE7(cufio_core, cufio_gds_read, r->fd, r->offset, r->size, r->within, n, r->gpu, bounce);
	else if (bounce) STAP_PROBE7(cufio_core, cufio_gds_unaligned_write, r->fd, r->offset, r->size, r->within, n, r->gpu, bounce);
	else STAP_PROBE7(cufio_core, cufio_gds_write, r->fd, r->offset, r->size, r->within, n, r->gpu, bounce);
}

static ssize_t transfer(int fd, char *buffer, size_t size, off_t offset, int writing) {
	const char *verb = writing ? "write" : "read", *path = getenv(writing ? "STANDIN_WRITE" : "STANDIN_READ");
	static long pieces;
	struct stat s;
	fstat(fd, &s);
	say(TRACE, "cuFile%s invoked", writing ? "Write" : "Read");
	for (size_t done = 0; done < size; done += PIECE) {
		struct request r = {buffer + done, fd, strcmp(path, "host") ? 0 : -1, offset + done, done, size - done < PIECE ? size - done : PIECE};
		int posix = !strcmp(path, "compat") || r.gpu < 0 || (!strcmp(path, "first-compat") && !pieces++);
		say(TRACE, "%s inode: %lu offset: %ld length: %zu devPtr: 0x1 bufOff: %zu", verb, s.st_ino, r.offset, r.size, done);
		say(TRACE, "%s path taken with ODIRECT fd: %d", posix ? "posix" : "gds", fd);
		if (!posix) direct(&r, writing, path);
		if (!strcmp(path, "error")) return -1;
		if (posix || !strcmp(path, "retry")) staged(&r, writing, !posix);
		if (strcmp(path, "silent")) say(TRACE, "%s : Updating stats devPtr: 0x1 p2p mode: 0 compat: %d size: %zu", verb, posix, r.size);
	}
	say(TRACE, "cuFile%s done", writing ? "Write" : "Read");
	return size;
}

ssize_t cuFileRead(intptr_t handle, void *buffer, size_t size, off_t offset, off_t within) {
	return transfer(handle - 1, (char *)buffer + within, size, offset, 0);
}

ssize_t cuFileWrite(intptr_t handle, void *buffer, size_t size, off_t offset, off_t within) {
	return transfer(handle - 1, (char *)buffer + within, size, offset, 1);
}

status cuFileBatchIOSubmit(void) {
	say(TRACE, "cuFileBatchIOSubmit called for batch: 0x1");
	return (status){0, 0};
}

// What gpufeed's own binding needs before it will call cuFileDriverOpen.
void cuFileHandleDeregister(void) {}
status cuFileBufRegister(void) { return (status){0, 0}; }
status cuFileBufDeregister(void) { return (status){0, 0}; }
status cuFileDriverClose_v2(void) { return (status){0, 0}; }
