/* A stand-in for libnvidia-ml. It plays the scenario in the folder $STANDIN_NVML, which nvml.py writes. */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MAX_CARDS = 16, MAX_SLICES = 7, MAX_FAULTS = 32 };

typedef struct {
    double time_s, power_w, instant_w, utilization, memory_bytes, temperature_c, clock_mhz, throttle;
} Reading;

typedef struct Card {
    char name[96], uuid[96];
    int major, minor, cores, max_mhz, memory_mhz, bus_bits, value_type, slices, faults, readings;
    double total_bytes, limit_w, energy_j, energy_time_s;
    struct { char call[64]; int code; double from_s; } fault[MAX_FAULTS];
    struct Card *slice;
    Reading busy, *reading;
} Card;

static Card cards[MAX_CARDS];
static int count, users;
static double origin_s;

static const char *in_scenario(const char *name) {
    static __thread char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("STANDIN_NVML"), name);
    return path;
}

static double monotonic_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

/* Seconds since nvmlInit, unless the test sets the clock. */
static double now_s(void) {
    double time_s = monotonic_s() - origin_s;
    FILE *file = fopen(in_scenario("clock"), "r");
    if (file) {
        fscanf(file, "%lf", &time_s);
        fclose(file);
    }
    return time_s;
}

static Reading *reading_at(Card *card, double time_s) {
    char busy[32];
    snprintf(busy, sizeof busy, "busy%d", (int)(card - cards));
    if (access(in_scenario(busy), F_OK) == 0) return &card->busy;
    int row = 0;
    while (row + 1 < card->readings && card->reading[row + 1].time_s <= time_s) row++;
    return &card->reading[row];
}

static int fault(Card *card, const char *call) {
    if (!users) return NVML_ERROR_UNINITIALIZED;
    for (int i = 0; i < card->faults; i++)
        if ((!strcmp(card->fault[i].call, call) || !strcmp(card->fault[i].call, "*")) && now_s() >= card->fault[i].from_s)
            return card->fault[i].code;
    return NVML_SUCCESS;
}

static void scan_reading(FILE *file, Reading *r) {
    fscanf(file, "%lf %lf %lf %lf %lf %lf %lf %lf", &r->time_s, &r->power_w, &r->instant_w, &r->utilization,
           &r->memory_bytes, &r->temperature_c, &r->clock_mhz, &r->throttle);
}

static void scan_card(FILE *file, Card *c) {
    fscanf(file, " %95[^\n] %95s %d %d %d %d %d %d %d %lf %lf %d %d %d", c->name, c->uuid, &c->major, &c->minor,
           &c->cores, &c->max_mhz, &c->memory_mhz, &c->bus_bits, &c->value_type, &c->total_bytes, &c->limit_w,
           &c->slices, &c->faults, &c->readings);
    c->slice = calloc(MAX_SLICES, sizeof(Card));
    c->reading = calloc(c->readings, sizeof(Reading));
    for (int i = 0; i < c->slices; i++) fscanf(file, "%95s", c->slice[i].uuid);
    for (int i = 0; i < c->faults; i++) fscanf(file, "%63s %d %lf", c->fault[i].call, &c->fault[i].code, &c->fault[i].from_s);
    scan_reading(file, &c->busy);
    for (int i = 0; i < c->readings; i++) scan_reading(file, &c->reading[i]);
    c->energy_j = 5e6;
    c->energy_time_s = 0;
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    if (users) return users++, NVML_SUCCESS;
    FILE *file = getenv("STANDIN_NVML") ? fopen(in_scenario("cards"), "r") : NULL;
    if (!file) return NVML_ERROR_DRIVER_NOT_LOADED;
    int code;
    fscanf(file, "%d %d", &code, &count);
    for (int i = 0; i < count; i++) scan_card(file, &cards[i]);
    fclose(file);
    origin_s = monotonic_s();
    users = code == NVML_SUCCESS;
    return code;
}

nvmlReturn_t nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
nvmlReturn_t nvmlShutdown(void) { return users ? (users--, NVML_SUCCESS) : NVML_ERROR_UNINITIALIZED; }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *out) { return *out = count, NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *out) {
    if (index >= count) return NVML_ERROR_INVALID_ARGUMENT;
    *out = (nvmlDevice_t)&cards[index];
    return fault(&cards[index], "HandleByIndex");
}

/* nvmlDeviceGet<call>, failing as the scenario says. */
#define GET(call, body, ...)                                             \
    nvmlReturn_t nvmlDeviceGet##call(nvmlDevice_t device, __VA_ARGS__) { \
        Card *card = (Card *)device;                                     \
        int code = fault(card, #call);                                   \
        if (code) return code;                                           \
        body;                                                            \
        return NVML_SUCCESS;                                             \
    }
#define NOW reading_at(card, now_s())

/* Like the real counter, it moves only every 100 ms. */
static unsigned long long energy_mj(Card *card) {
    for (double until_s = (long)(now_s() * 10) / 10.0; card->energy_time_s < until_s - 1e-6; card->energy_time_s += 0.01)
        card->energy_j += reading_at(card, card->energy_time_s)->instant_w * 0.01;
    return card->energy_j * 1000;
}

static void fill_field(Card *card, nvmlFieldValue_t *field) {
    double milliwatts = NOW->instant_w * 1000;
    field->value.ullVal = 0;
    field->valueType = card->value_type;
    field->nvmlReturn = field->fieldId == NVML_FI_DEV_POWER_INSTANT ? fault(card, "InstantField") : NVML_ERROR_NOT_SUPPORTED;
    if (field->nvmlReturn) field->value.uiVal = 0xdead;
    else if (card->value_type == NVML_VALUE_TYPE_DOUBLE) field->value.dVal = milliwatts;
    else field->value.ullVal = milliwatts + 0.5;
}

GET(Name, snprintf(out, size, "%s", card->name), char *out, unsigned size)
GET(UUID, snprintf(out, size, "%s", card->uuid), char *out, unsigned size)
GET(CudaComputeCapability, *major = card->major; *minor = card->minor, int *major, int *minor)
GET(NumGpuCores, *out = card->cores, unsigned *out)
GET(MemoryBusWidth, *out = card->bus_bits, unsigned *out)
GET(MaxClockInfo, *out = type == NVML_CLOCK_MEM ? card->memory_mhz : card->max_mhz, nvmlClockType_t type, unsigned *out)
GET(EnforcedPowerLimit, *out = card->limit_w * 1000, unsigned *out)
GET(MigMode, *current = *pending = card->slices > 0, unsigned *current, unsigned *pending)
GET(MaxMigDeviceCount, *out = MAX_SLICES, unsigned *out)
GET(MigDeviceHandleByIndex, if (i >= card->slices) return NVML_ERROR_NOT_FOUND; *out = (nvmlDevice_t)&card->slice[i],
    unsigned i, nvmlDevice_t *out)
GET(PowerUsage, *out = NOW->power_w * 1000 + 0.5, unsigned *out)
GET(TotalEnergyConsumption, *out = energy_mj(card), unsigned long long *out)
GET(FieldValues, for (int i = 0; i < n; i++) fill_field(card, &fields[i]), int n, nvmlFieldValue_t *fields)
GET(ClockInfo, *out = type == NVML_CLOCK_MEM ? card->memory_mhz : NOW->clock_mhz, nvmlClockType_t type, unsigned *out)
GET(Temperature, *out = NOW->temperature_c, nvmlTemperatureSensors_t sensor, unsigned *out)
GET(TemperatureV, out->temperature = NOW->temperature_c, nvmlTemperature_t *out)
GET(CurrentClocksEventReasons, *out = NOW->throttle, unsigned long long *out)
GET(CurrentClocksThrottleReasons, *out = NOW->throttle, unsigned long long *out)
GET(MemoryInfo, out->total = card->total_bytes; out->used = NOW->memory_bytes, nvmlMemory_t *out)
GET(MemoryInfo_v2, out->total = card->total_bytes; out->used = NOW->memory_bytes, nvmlMemory_v2_t *out)
GET(UtilizationRates, if (card->slices) return NVML_ERROR_NOT_SUPPORTED; out->gpu = NOW->utilization * 100 + 0.5,
    nvmlUtilization_t *out)

/* Changes are logged to the scenario's file `changes`, one a line. */
static nvmlReturn_t change(nvmlDevice_t device, const char *call, unsigned value) {
    int code = fault((Card *)device, call);
    FILE *log = code ? NULL : fopen(in_scenario("changes"), "a");
    if (log) fprintf(log, "%s %u\n", call, value), fclose(log);
    return code;
}

GET(PowerManagementLimit, *out = card->limit_w * 1000, unsigned *out)
GET(PowerManagementLimitConstraints, *least = 200000; *most = card->limit_w * 1000, unsigned *least, unsigned *most)
nvmlReturn_t nvmlDeviceSetPowerManagementLimit(nvmlDevice_t device, unsigned limit) { return change(device, "SetLimit", limit); }
nvmlReturn_t nvmlDeviceSetGpuLockedClocks(nvmlDevice_t device, unsigned least, unsigned most) { return change(device, "Lock", most); }
nvmlReturn_t nvmlDeviceResetGpuLockedClocks(nvmlDevice_t device) { return change(device, "Unlock", 0); }
