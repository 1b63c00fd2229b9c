// Runs a CUDA kernel with nothing but the driver, and prints each step: run-kernel [stay | load MIB]
// The kernel is PTX, so the driver's compiler must be there too. With `stay` it keeps the GPU until its input ends.
// With `load` it also allocates that much memory, and keeps the GPU busy for that time.
#include <dlfcn.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char DOUBLE_IT[] =
    ".version 6.0\n.target sm_50\n.address_size 64\n"
    ".visible .entry double_it(.param .u64 number) {\n"
    "  .reg .u64 %address;\n  .reg .u32 %value;\n"
    "  ld.param.u64 %address, [number];\n"
    "  cvta.to.global.u64 %address, %address;\n"
    "  ld.global.u32 %value, [%address];\n"
    "  add.u32 %value, %value, %value;\n"
    "  st.global.u32 [%address], %value;\n"
    "  ret;\n}\n";

static const char SPIN[] =
    ".version 6.0\n.target sm_50\n.address_size 64\n"
    ".visible .entry spin(.param .u64 nanoseconds) {\n"
    "  .reg .u64 %length, %start, %now, %passed;\n  .reg .pred %is_early;\n"
    "  ld.param.u64 %length, [nanoseconds];\n"
    "  mov.u64 %start, %globaltimer;\n"
    "again:\n"
    "  mov.u64 %now, %globaltimer;\n"
    "  sub.u64 %passed, %now, %start;\n"
    "  setp.lt.u64 %is_early, %passed, %length;\n"
    "  @%is_early bra again;\n"
    "  ret;\n}\n";

// Long beside the gap between two launches, and short beside the watchdog of a GPU that drives a display.
static const unsigned long long SPIN_NS = 50 * 1000 * 1000;

static void *libcuda;

static void *find(const char *name) {
  void *function = dlsym(libcuda, name);
  if (function) return function;
  printf("libcuda has no %s\n", name);
  exit(1);
}

static void check(const char *name, int error) {
  if (!error) return;
  printf("%s failed with CUDA error %d\n", name, error);
  exit(1);
}

// Arguments must have exactly the types of cuda.h, since nothing here declares them.
#define CALL(name, ...) check(#name, ((int (*)())find(#name))(__VA_ARGS__))

static void print_uuid(int device) {
  unsigned char bytes[16];
  CALL(cuDeviceGetUuid_v2, bytes, device);
  printf("uuid=GPU");
  for (int n = 0; n < 16; n++) printf(n == 0 || n == 4 || n == 6 || n == 8 || n == 10 ? "-%02x" : "%02x", bytes[n]);
  printf("\n");
}

static unsigned double_on_gpu(unsigned number) {
  void *module, *kernel;
  unsigned long long address;
  CALL(cuModuleLoadData, &module, DOUBLE_IT);
  CALL(cuModuleGetFunction, &kernel, module, "double_it");
  CALL(cuMemAlloc_v2, &address, sizeof number);
  CALL(cuMemcpyHtoD_v2, address, &number, sizeof number);
  CALL(cuLaunchKernel, kernel, 1u, 1u, 1u, 1u, 1u, 1u, 0u, NULL, (void *[]){&address}, NULL);
  CALL(cuMemcpyDtoH_v2, &number, address, sizeof number);
  return number;
}

static bool has_input_ended(void) {
  char ignored[256];
  struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
  return poll(&input, 1, 0) > 0 && read(STDIN_FILENO, ignored, sizeof ignored) <= 0;
}

// NVML counts the time in which any kernel runs, so one thread is a full load.
static void load_gpu(size_t mib) {
  void *module, *kernel;
  unsigned long long address, length = SPIN_NS;
  CALL(cuModuleLoadData, &module, SPIN);
  CALL(cuModuleGetFunction, &kernel, module, "spin");
  CALL(cuMemAlloc_v2, &address, mib << 20);
  printf("allocated=%zu\n", mib);
  while (!has_input_ended()) {
    CALL(cuLaunchKernel, kernel, 1u, 1u, 1u, 1u, 1u, 1u, 0u, NULL, (void *[]){&length}, NULL);
    CALL(cuStreamSynchronize, NULL);
  }
}

// Gives 0 unless the mode is `load`.
static size_t mib_to_load(int argument_count, char **arguments) {
  if (argument_count < 2 || strcmp(arguments[1], "load") != 0) return 0;
  char *rest;
  long mib = argument_count == 3 ? strtol(arguments[2], &rest, 10) : 0;
  if (mib > 0 && !*rest) return mib;
  printf("usage: run-kernel [stay | load MIB]\n");
  exit(2);
}

int main(int argument_count, char **arguments) {
  setlinebuf(stdout);
  size_t mib = mib_to_load(argument_count, arguments);
  libcuda = dlopen("libcuda.so.1", RTLD_NOW);
  if (!libcuda) {
    printf("%s\n", dlerror());
    return 1;
  }
  printf("libcuda=loaded\n");

  int count, device;
  void *context;
  CALL(cuInit, 0u);
  CALL(cuDeviceGetCount, &count);
  printf("gpus=%d\n", count);
  CALL(cuDeviceGet, &device, 0);
  print_uuid(device);
  CALL(cuDevicePrimaryCtxRetain, &context, device);
  CALL(cuCtxSetCurrent, context);
  printf("result=%u\n", double_on_gpu(21));
  if (mib) load_gpu(mib);
  else while (argument_count > 1 && getchar() != EOF) continue;
  return 0;
}
