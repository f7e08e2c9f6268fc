// A stand-in for the part of NVML that gpufeed calls. fakegpu.go says how to steer it.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static double stored(const char *name) {
  char path[4096];
  double value = 0;
  snprintf(path, sizeof path, "%s/%s", STATE, name);
  FILE *file = fopen(path, "r");
  if (file) {
    if (fscanf(file, "%lf", &value) != 1) value = 0;
    fclose(file);
  }
  return value;
}

static double value(const char *name) {
  while (stored("hang")) usleep(10000);
  return stored(name);
}

static int text(char *into, unsigned size, const char *from) {
  snprintf(into, size, "%s", from);
  return 0;
}

const char *nvmlErrorString(int code) { return "Not Supported"; }
int nvmlInit_v2(void) { return value("hang"); }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *into, unsigned size) { return text(into, size, "580.0"); }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) { return *device = (void *)8, 0; }
int nvmlDeviceGetName(void *device, char *into, unsigned size) { return text(into, size, "Stand-in"); }
int nvmlDeviceGetUUID(void *device, char *into, unsigned size) { return text(into, size, UUID); }

struct pci { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; };
int nvmlDeviceGetPciInfo_v3(void *device, struct pci *pci) { return text(pci->bus_id, 32, "00000000:3B:00.0"); }
int nvmlDeviceGetBAR1MemoryInfo(void *device, unsigned long long *memory) { return memory[0] = 1ULL << 37, 0; }
int nvmlDeviceGetCurrentClocksThrottleReasons(void *device, unsigned long long *bits) { return *bits = value("throttle"), 0; }

int nvmlDeviceGetUtilizationRates(void *device, unsigned *rates) {
  rates[0] = value("util");
  rates[1] = value("memory");
  return 0;
}

struct process { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; };
int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, struct process *list) {
  list[0].pid = value("pid");
  *count = list[0].pid != 0;
  return 0;
}

struct metric { unsigned id; int status; double value; const char *names[3]; };
struct request { unsigned version, count; long *older, *newer; struct metric metrics[210]; };

int nvmlGpmSampleAlloc(long **sample) { return *sample = calloc(1, sizeof(long)), 0; }
int nvmlGpmSampleFree(long *sample) { return free(sample), 0; }

int nvmlGpmSampleGet(void *device, long *sample) {
  static long clock;
  *sample = ++clock;
  return 0;
}

int nvmlGpmMetricsGet(struct request *request) {
  if (request->version != 1 || *request->older >= *request->newer) return 2;
  for (struct metric *m = request->metrics; m < request->metrics + request->count; m++) {
    const char *name = m->id == 2 ? "sm" : m->id == 5 ? "tensor" : m->id == 20 ? "pcie_tx" : m->id == 21 ? "pcie_rx" : NULL;
    m->status = name ? 0 : 3;
    m->value = name ? value(name) : 0;
  }
  return 0;
}
