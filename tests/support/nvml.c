/* A stand-in for libnvidia-ml.so.1, with the functions and structures that nvidia-ml-py uses.
 *
 * Each value is a file below $NVML_STAND_IN, which tests/support/gpus.py writes. A missing file is
 * "not supported". In place of a value, "!N" is NVML's error N, "crash" aborts, and "hang" blocks
 * until the file changes. With OLD_DRIVER, the newer functions are left out.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND = 6, INSUFFICIENT_SIZE };
/* A handle is 100 * (its GPU's index + 1), plus its instance's index + 1. */
typedef uintptr_t handle;
typedef unsigned long long big;
typedef struct { unsigned pid; big memory; unsigned gpu_instance, compute_instance; } process;
typedef struct { int is_taken; double busy; } sample;
typedef struct { unsigned id; int status; double value; char *names[3]; } metric;
typedef struct { unsigned version, count; sample *first, *second; metric metrics[]; } query;

static char text[1 << 16];
static int initialized;

static int load(handle device, const char *name) {
    char path[4096];
    if (!initialized) return UNINITIALIZED;
    snprintf(path, sizeof path, "%s/%u.%s", getenv("NVML_STAND_IN"), (unsigned)device, name);
    for (;;) {
        FILE *file = fopen(path, "r");
        if (!file) return NOT_SUPPORTED;
        text[fread(text, 1, sizeof text - 1, file)] = 0;
        fclose(file);
        if (!strcmp(text, "crash")) _exit(139);
        if (strcmp(text, "hang")) return text[0] == '!' ? atoi(text + 1) : SUCCESS;
        usleep(10000);
    }
}

static int number(handle device, const char *name, unsigned *value) {
    int status = load(device, name);
    if (!status) *value = strtoul(text, NULL, 10);
    return status;
}

static int string(handle device, const char *name, char *value, unsigned size) {
    int status = load(device, name);
    if (!status && strlen(text) >= size) return INSUFFICIENT_SIZE;
    if (!status) strcpy(value, text);
    return status;
}

static int processes(handle device, const char *name, unsigned *count, process *listed) {
    int status = load(device, name), used;
    unsigned found = 0, room = *count;
    process each = {0};
    if (status) return status;
    for (char *at = text; sscanf(at, "%u %llu%n", &each.pid, &each.memory, &used) == 2; at += used)
        if (found++ < room) listed[found - 1] = each;
    *count = found;
    return found > room ? INSUFFICIENT_SIZE : SUCCESS;
}

int nvmlInitWithFlags(unsigned flags) {
    puts("a library may print");
    fflush(stdout);
    initialized = 1;
    return load(0, "init");
}

int nvmlDeviceGetCount_v2(unsigned *count) { return number(0, "count", count); }
int nvmlDeviceGetUUID(handle d, char *uuid, unsigned n) { return string(d, "uuid", uuid, n); }
int nvmlDeviceGetName(handle d, char *name, unsigned n) { return string(d, "name", name, n); }
int nvmlDeviceGetMinorNumber(handle d, unsigned *minor) { return number(d, "minor", minor); }
int nvmlDeviceGetMigMode(handle d, unsigned *now, unsigned *next) { return number(d, "mig", now); }
int nvmlDeviceGetGpuInstanceId(handle d, unsigned *id) { return number(d, "gi", id); }
int nvmlDeviceGetComputeInstanceId(handle d, unsigned *id) { return number(d, "ci", id); }
int nvmlDeviceGetUtilizationRates(handle d, unsigned *rates) { return number(d, "busy", rates); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *device) {
    *device = 100 * (index + 1);
    return load(*device, "handle");
}

int nvmlDeviceGetMaxMigDeviceCount(handle device, unsigned *count) {
    *count = 7;
    return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(handle parent, unsigned index, handle *device) {
    int status = load(*device = parent + index + 1, "handle");
    return status == NOT_SUPPORTED ? NOT_FOUND : status;
}

int nvmlDeviceGetTotalEnergyConsumption(handle device, big *millijoules) {
    int status = load(device, "millijoules");
    if (!status) *millijoules = strtoull(text, NULL, 10);
    return status;
}

int nvmlDeviceGetMemoryInfo(handle device, big *total_free_used) {
    int status = load(device, "memory");
    if (!status) sscanf(text, "%llu %llu", &total_free_used[0], &total_free_used[2]);
    return status;
}

#define PROCESSES(kind, version, file) \
    int nvmlDeviceGet##kind##RunningProcesses##version(handle d, unsigned *n, process *listed) { \
        return processes(d, file, n, listed); \
    }
PROCESSES(Compute, _v2, "compute")
PROCESSES(Graphics, _v2, "graphics")

#ifndef OLD_DRIVER
PROCESSES(Compute, _v3, "compute")
PROCESSES(Graphics, _v3, "graphics")
PROCESSES(MPSCompute, _v3, "mps")

int nvmlGpmQueryDeviceSupport(handle d, unsigned *support) { return number(d, "gpm", support + 1); }

int nvmlGpmSampleAlloc(sample **made) {
    *made = calloc(1, sizeof(sample));
    return SUCCESS;
}

int nvmlGpmSampleFree(sample *taken) {
    free(taken);
    return SUCCESS;
}

int nvmlGpmMigSampleGet(handle parent, unsigned gpu_instance, sample *taken) {
    char name[32];
    snprintf(name, sizeof name, "gpm%u", gpu_instance);
    int status = load(parent, name);
    if (!status) *taken = (sample){1, atof(text)};
    return status;
}

int nvmlGpmMetricsGet(query *asked) {
    if (asked->version != 1 || asked->count != 1 || asked->first == asked->second)
        return INVALID_ARGUMENT;
    if (!asked->first->is_taken || !asked->second->is_taken) return INVALID_ARGUMENT;
    asked->metrics[0].status = asked->metrics[0].id == 1 ? SUCCESS : NOT_SUPPORTED;
    asked->metrics[0].value = asked->second->busy;
    return SUCCESS;
}
#endif
