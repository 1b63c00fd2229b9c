// Stands in for NVIDIA's kernel driver, so that the real NVML and nvidia-smi run with no GPU.
//
// It is preloaded, and answers the calls that they make on /dev/nvidia*. Those files are opened with O_PATH, so they
// show in /proc/PID/fd as on a GPU node and no driver is ever reached. Numbers and layouts are those of
// open-gpu-kernel-modules 550.
//
// STAND_IN names a folder whose files describe the machine. N is a GPU's minor number.
//   gpus       a line "N PCI-BUS UUID" for each GPU, read once
//   version    the driver's version
//   open-ms    how long a GPU takes to start in each process, as without persistence mode
//   xids       append "N CODE" to raise an Xid
//   processes  a line "N compute|graphics|mps PID MIB" for each process
//   loads      a line "N PID PERCENT FROM-MS UNTIL-MS" for each stretch of work, in Unix time
//   fabric-N   "STATE STATUS" of its registration with an NVSwitch fabric
//   dead-N     it does not start
//   lost-N     it has fallen off the bus
// With STAND_IN_TRACE set, it prints each request that it does not know.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <time.h>
#include <unistd.h>

typedef uint32_t u32;
typedef uint64_t u64;

enum { NVIDIA_MAJOR = 195, CONTROL_MINOR = 255 };
enum { MAX_GPUS = 32, MAX_FILES = 4096, MAX_OBJECTS = 4096, MAX_LINES = 1024 };
enum status { OK = 0, GPU_IS_LOST = 0x0f, INVALID_ARGUMENT = 0x1f, NOT_SUPPORTED = 0x56, OPERATING_SYSTEM = 0x59 };
enum class {
  ROOT = 0, EVENT = 0x05, ROOT_CLIENT = 0x41, OS_EVENT = 0x79, DEVICE = 0x80, SUBDEVICE = 0x2080, BINARY_API = 0x2081,
  MPS_COMPUTE = 0x900e, INFOROM = 0x90e7, HOPPER_GRAPHICS = 0xcb97, HOPPER_COMPUTE = 0xcbc0,
};
enum { XID_NOTIFIER = 37, H100_PCI_ID = 0x233010de };

// ---- The machine ----

static struct gpu {
  int minor, bus;
  char uuid[64];
  // These follow the description: see catch_up.
  bool is_lost, has_fabric;
  u32 fabric[2];
} gpus[MAX_GPUS];
static int gpu_count;

static FILE *open_description(const char *name, int minor) {
  char path[PATH_MAX];
  if (minor < 0) snprintf(path, sizeof path, "%s/%s", getenv("STAND_IN"), name);
  else snprintf(path, sizeof path, "%s/%s-%d", getenv("STAND_IN"), name, minor);
  return fopen(path, "re");
}

// As fscanf. A file that is absent gives -1.
static int read_description(const char *name, int minor, const char *format, ...) {
  FILE *file = open_description(name, minor);
  if (!file) return -1;
  va_list values;
  va_start(values, format);
  int count = vfscanf(file, format, values);
  va_end(values);
  fclose(file);
  return count;
}

static bool is_marked(const struct gpu *gpu, const char *mark) {
  FILE *file = open_description(mark, gpu->minor);
  if (file) fclose(file);
  return file;
}

__attribute__((constructor)) static void read_gpus(void) {
  FILE *file = open_description("gpus", -1);
  if (!file) return;
  for (struct gpu *gpu = gpus; gpu_count < MAX_GPUS; gpu++, gpu_count++)
    if (fscanf(file, "%d %d %63s", &gpu->minor, &gpu->bus, gpu->uuid) != 3) break;
  fclose(file);
}

static u32 id_of(const struct gpu *gpu) { return gpu->bus << 8; }

static struct gpu *gpu_with_id(u32 id) {
  for (int n = 0; n < gpu_count; n++)
    if (id_of(&gpus[n]) == id) return &gpus[n];
  return NULL;
}

static struct gpu *gpu_with_minor(int minor) {
  for (int n = 0; n < gpu_count; n++)
    if (gpus[n].minor == minor) return &gpus[n];
  return NULL;
}

// Returns its length.
static u32 write_uuid(const struct gpu *gpu, u32 flags, void *out) {
  bool is_binary = flags & 2;
  if (!is_binary) return 1 + sprintf(out, "%s", gpu->uuid);
  const char *digits = gpu->uuid + strlen("GPU-");
  for (int n = 0; n < 16; n++, digits += 2) {
    digits += *digits == '-';
    sscanf(digits, "%2hhx", (uint8_t *)out + n);
  }
  return 16;
}

// ---- What changes while a program runs ----
//
// Benchmarks count this library's CPU as the program's, so the files are read only when they have changed.

static pthread_mutex_t driver_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static struct process {
  int minor;
  u32 class, pid;
  u64 mib;
} processes[MAX_LINES];
static int process_count;

static struct load {
  int minor;
  u32 pid, percent;
  u64 from_ms, until_ms;
} loads[MAX_LINES];
static int load_count;

static long xids_size;

static void read_processes(void) {
  process_count = 0;
  FILE *file = open_description("processes", -1);
  if (!file) return;
  char kind[16];
  for (struct process *next = processes; process_count < MAX_LINES; next++, process_count++) {
    if (fscanf(file, "%d %15s %u %lu", &next->minor, kind, &next->pid, &next->mib) != 4) break;
    next->class = !strcmp(kind, "mps") ? MPS_COMPUTE : !strcmp(kind, "graphics") ? HOPPER_GRAPHICS : HOPPER_COMPUTE;
  }
  fclose(file);
}

static void read_loads(void) {
  load_count = 0;
  FILE *file = open_description("loads", -1);
  if (!file) return;
  for (struct load *next = loads; load_count < MAX_LINES; next++, load_count++)
    if (fscanf(file, "%d %u %u %lu %lu", &next->minor, &next->pid, &next->percent, &next->from_ms, &next->until_ms) != 5)
      break;
  fclose(file);
}

static long size_of_xids(void) {
  FILE *xids = open_description("xids", -1);
  if (!xids) return 0;
  fseek(xids, 0, SEEK_END);
  long size = ftell(xids);
  fclose(xids);
  return size;
}

static void read_changing_files(void) {
  for (struct gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++) {
    gpu->is_lost = is_marked(gpu, "lost");
    gpu->has_fabric = read_description("fabric", gpu->minor, "%u %u", &gpu->fabric[0], &gpu->fabric[1]) == 2;
  }
  read_processes();
  read_loads();
  xids_size = size_of_xids();
}

// Gives -1 if it cannot watch.
static int watch_description(void) {
  int watch = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
  if (inotify_add_watch(watch, getenv("STAND_IN"), IN_MODIFY | IN_CREATE | IN_DELETE | IN_MOVE) >= 0) return watch;
  close(watch);
  return -1;
}

static bool take_changes(int watch) {
  char ignored[4096];
  bool has_changed = false;
  while (read(watch, ignored, sizeof ignored) > 0) has_changed = true;
  return has_changed;
}

static int own_watch = -1;

// A child that shared its parent's watch would take changes away from it.
static void leave_watch_to_parent(void) {
  if (own_watch >= 0) close(own_watch);
  own_watch = -1;
}

__attribute__((constructor)) static void prepare_for_forks(void) { pthread_atfork(NULL, NULL, leave_watch_to_parent); }

// Linux queues the event before the writer's call returns, so the first request after a change sees it.
static void catch_up(void) {
  if (own_watch < 0) own_watch = watch_description();
  else if (!take_changes(own_watch)) return;
  read_changing_files();
}

// ---- Device files ----

static struct file {
  bool is_ours;
  struct gpu *gpu;  // NULL for /dev/nvidiactl
  long started_at_ms;
} files[MAX_FILES];
static _Atomic int files_end;  // No file from here on has ever been ours.

static bool is_ours(int fd) { return fd >= 0 && fd < MAX_FILES && files[fd].is_ours; }

static bool is_open(const struct gpu *gpu) {
  for (int fd = 0; fd < files_end; fd++)
    if (files[fd].is_ours && files[fd].gpu == gpu) return true;
  return false;
}

static long now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void sleep_until(long ms) {
  long left = ms - now_ms();
  if (left > 0) usleep(1000 * left);
}

static int fail(int error) {
  errno = error;
  return -1;
}

static int open_file(const char *path, int flags, mode_t mode) {
  struct stat node;
  bool is_nvidias = strstr(path, "/nvidia") && stat(path, &node) == 0 && S_ISCHR(node.st_mode) &&
                    major(node.st_rdev) == NVIDIA_MAJOR;
  if (!is_nvidias) return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
  // O_PATH passes by the device cgroup, and this does not.
  if (faccessat(AT_FDCWD, path, R_OK | W_OK, AT_EACCESS) != 0) return -1;

  struct file file = {.is_ours = true};
  if (minor(node.st_rdev) != CONTROL_MINOR) {
    file.gpu = gpu_with_minor(minor(node.st_rdev));
    if (!file.gpu || is_marked(file.gpu, "lost")) return fail(ENODEV);
    if (is_marked(file.gpu, "dead")) return fail(EIO);
    long open_ms = 0;
    read_description("open-ms", -1, "%ld", &open_ms);
    if (!is_open(file.gpu)) file.started_at_ms = now_ms() + open_ms;
  }
  // A GPU is in use while it starts, and tests tell that by the descriptor. So the descriptor comes before the wait.
  int fd = syscall(SYS_openat, AT_FDCWD, path, O_PATH | (flags & O_CLOEXEC));
  if (fd >= 0 && fd < MAX_FILES) {
    files[fd] = file;
    for (int end = files_end; end <= fd && !atomic_compare_exchange_weak(&files_end, &end, fd + 1);) continue;
  }
  // From version 550 the library opens every GPU without blocking, and then waits for each.
  if (!(flags & O_NONBLOCK)) sleep_until(file.started_at_ms);
  return fd;
}

// The one optional argument of the function in which this stands.
#define OPTIONAL_ARGUMENT(type, last_named) \
  ({                                        \
    va_list rest;                           \
    va_start(rest, last_named);             \
    type argument = va_arg(rest, type);     \
    va_end(rest);                           \
    argument;                               \
  })

int open(const char *path, int flags, ...) { return open_file(path, flags, OPTIONAL_ARGUMENT(mode_t, flags)); }
int open64(const char *path, int flags, ...) { return open_file(path, flags, OPTIONAL_ARGUMENT(mode_t, flags)); }

int close(int fd) {
  if (is_ours(fd)) files[fd].is_ours = false;
  return syscall(SYS_close, fd);
}

int fcntl(int fd, int command, ...) {
  if (is_ours(fd) && command == F_SETFL) return 0;
  return syscall(SYS_fcntl, fd, command, OPTIONAL_ARGUMENT(void *, command));
}

// ---- The driver's objects, which form a tree below each client ----

static struct object {
  u32 client, handle, parent;  // A free entry has no handle.
  struct gpu *gpu;
  int xid_fd;      // The file on which it reports Xids, or -1
  long xids_read;  // How far it has read the file of Xids
} objects[MAX_OBJECTS];
static struct object *objects_end = objects;  // No entry from here on has ever been used.

static struct object *find_object(u32 client, u32 handle) {
  for (struct object *object = objects; object < objects_end; object++)
    if (object->handle && object->client == client && object->handle == handle) return object;
  return NULL;
}

static void free_object(u32 client, u32 handle) {
  struct object *own = find_object(client, handle);
  if (!own) return;
  own->handle = 0;
  for (struct object *child = objects; child < objects_end; child++)
    if (child->handle && child->client == client && child->parent == handle) free_object(client, child->handle);
}

struct allocation {
  u32 client, parent, handle, class;
  void *parameters;
};

static enum status allocate(struct allocation *call) {
  static u32 last_handle = 0xc1d00000;
  if (!call->handle) call->handle = ++last_handle;
  struct object *parent = find_object(call->client, call->parent);
  struct object new = {call->client, call->handle, call->parent, parent ? parent->gpu : NULL, .xid_fd = -1};
  switch (call->class) {
    case ROOT:
    case ROOT_CLIENT:
      new.client = call->handle;
      new.parent = 0;
      break;
    case DEVICE:
      new.gpu = &gpus[*(u32 *)call->parameters];
      break;
    case EVENT:
    case OS_EVENT: {
      struct { u32 client, source, class, notifier, fd; } *event = call->parameters;
      if ((event->notifier & 0xffff) != XID_NOTIFIER) break;
      new.xid_fd = event->fd;
      // Like the driver, it keeps nothing from before it was made.
      new.xids_read = xids_size;
      break;
    }
    case SUBDEVICE:
    case BINARY_API:
    case INFOROM:
      break;
    default:
      return NOT_SUPPORTED;
  }
  for (struct object *entry = objects; entry < objects + MAX_OBJECTS; entry++) {
    if (entry->handle) continue;
    *entry = new;
    if (entry == objects_end) objects_end++;
    return OK;
  }
  abort();
}

// ---- Xids ----

struct event {
  u32 object, notifier, code, more;
};

// Whether an Xid waits on this file. With `taken`, it is taken off the queue.
static bool next_xid(int fd, struct event *taken) {
  bool is_found = false;
  for (struct object *object = objects; object < objects_end && !is_found; object++) {
    bool has_unread = object->handle && object->xid_fd == fd && object->xids_read < xids_size;
    FILE *xids = has_unread ? open_description("xids", -1) : NULL;
    if (!xids) continue;
    fseek(xids, object->xids_read, SEEK_SET);
    int minor;
    u32 code;
    while (!is_found && fscanf(xids, "%d %u ", &minor, &code) == 2) {
      is_found = minor == object->gpu->minor;
      if (!is_found || taken) object->xids_read = ftell(xids);
    }
    fclose(xids);
    if (is_found && taken) *taken = (struct event){object->handle, XID_NOTIFIER, code, 0};
  }
  return is_found;
}

static int real_poll(struct pollfd *fds, nfds_t count, long timeout_ms) {
  struct timespec timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000000};
  return ppoll(fds, count, timeout_ms < 0 ? NULL : &timeout, NULL);
}

static short readiness(int fd) {
  if (!is_ours(fd)) return 0;
  if (files[fd].gpu && files[fd].gpu->is_lost) return POLLHUP;
  return next_xid(fd, NULL) ? POLLIN | POLLPRI : 0;
}

// Some versions of glibc declare that `fds` is only written to.
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
int poll(struct pollfd *fds, nfds_t count, int timeout_ms) {
  if (!count || !is_ours(fds[0].fd)) return real_poll(fds, count, timeout_ms);
  // It sleeps until the description changes, so that waiting costs no CPU, as with the real driver.
  static __thread int changes = -1;
  if (changes < 0) changes = watch_description();
  long deadline = now_ms() + timeout_ms;
  for (bool was_woken = false;;) {
    int ready = 0;
    pthread_mutex_lock(&driver_lock);
    // Linux tells the watches one after another, so the one of catch_up may not have heard yet.
    if (was_woken) read_changing_files();
    else catch_up();
    for (nfds_t n = 0; n < count; n++) {
      fds[n].revents = readiness(fds[n].fd);
      ready += fds[n].revents != 0;
    }
    pthread_mutex_unlock(&driver_lock);
    long left = timeout_ms < 0 ? -1 : deadline - now_ms();
    if (ready || (timeout_ms >= 0 && left <= 0)) return ready;
    int woken = real_poll(&(struct pollfd){.fd = changes, .events = POLLIN}, 1, left);
    if (!woken && changes >= 0) return 0;
    was_woken = take_changes(changes);
  }
}

// ---- Samples of utilisation ----

enum { SAMPLES_PER_SECOND = 6, RING_SIZE = 72, GRAPHICS_ENGINE = 1 };
static const u32 NO_PID = -1;

struct engine_sample {
  u32 hundredths_of_percent, vgpu_scale, pid, sub_pid;
  char name[100];
};

static u64 unix_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

// The library turns a sample's time into the CPU's by these pairs. Here the two clocks agree.
static enum status correlate_clocks(void *parameters) {
  struct { uint8_t clock, count; struct { u64 cpu_us, gpu_ns; } pairs[16]; } *call = parameters;
  u64 now = unix_us();
  for (int n = 0; n < 16; n++) {
    call->pairs[n].cpu_us = now;
    call->pairs[n].gpu_ns = 1000 * now;
  }
  return OK;
}

static u64 time_of_sample_us(u64 number) { return number * 1000000 / SAMPLES_PER_SECOND; }

static u32 percent_at(const struct load *load, u64 ms) {
  return load->from_ms <= ms && ms < load->until_ms ? load->percent : 0;
}

// A sample has the whole GPU's load and one process. Steps of the golden ratio give each its share of any run of them.
static void take_sample(const struct load **own, int count, u64 number, struct engine_sample *sample) {
  u64 ms = time_of_sample_us(number) / 1000, total = 0;
  for (int n = 0; n < count; n++) total += percent_at(own[n], ms);
  sample->hundredths_of_percent = 100 * (total < 100 ? total : 100);
  u64 turn = (u32)(number * 0x9e3779b9) * total >> 32, passed = 0;
  for (int n = 0; n < count && passed <= turn; n++) {
    passed += percent_at(own[n], ms);
    if (passed > turn) sample->pid = own[n]->pid;
  }
}

// A sample is a time and a row of engines, of which version 535 has four and 550 has six.
static enum status fill_ring(const struct gpu *gpu, void *parameters) {
  struct { u32 type, size, count, oldest; char ring[]; } *call = parameters;
  const struct load *own[MAX_LINES];
  int count = 0;
  for (int n = 0; n < load_count; n++)
    if (loads[n].minor == gpu->minor) own[count++] = &loads[n];

  u64 first = unix_us() * SAMPLES_PER_SECOND / 1000000 - (RING_SIZE - 1);
  u32 sample_size = call->size / RING_SIZE, engines = (sample_size - sizeof(u64)) / sizeof(struct engine_sample);
  for (int n = 0; n < RING_SIZE; n++) {
    struct { u64 ns; struct engine_sample engines[]; } *sample = (void *)(call->ring + n * sample_size);
    sample->ns = 1000 * time_of_sample_us(first + n);
    for (struct engine_sample *engine = sample->engines; engine < sample->engines + engines; engine++) {
      engine->hundredths_of_percent = engine->vgpu_scale = 0;
      engine->pid = engine->sub_pid = NO_PID;
    }
    take_sample(own, count, first + n, &sample->engines[GRAPHICS_ENGINE]);
  }
  call->count = RING_SIZE;
  call->oldest = 0;
  return OK;
}

// ---- Control calls ----

static enum status list_gpus(u32 *ids, u32 size, bool only_open) {
  memset(ids, 0xff, size);
  for (int n = 0; n < gpu_count; n++)
    if (!only_open || is_open(&gpus[n])) *ids++ = id_of(&gpus[n]);
  return OK;
}

// The first version of the call has a pointer between `head` and `tail`.
static enum status describe_gpu(u32 *head, u32 *tail) {
  struct gpu *gpu = gpu_with_id(head[0]);
  if (!gpu || !is_open(gpu)) return INVALID_ARGUMENT;
  u32 instance = gpu - gpus, no_numa_node = -1;
  memcpy(head, (u32[]){id_of(gpu), 0, instance, 0}, 16);
  memcpy(tail, (u32[]){0, id_of(gpu), instance, no_numa_node}, 16);
  return OK;
}

// Calls about the whole driver. Those about one GPU have its ID first.
static enum status control_driver(u32 command, u32 *words, u32 size) {
  struct gpu *gpu = size >= 4 ? gpu_with_id(words[0]) : NULL;
  switch (command) {
    case 0x101: {  // SYSTEM_GET_BUILD_VERSION
      struct { u32 size; char *texts[3]; } *versions = (void *)words;
      for (int n = 0; n < 3; n++)
        if (versions->texts[n]) read_description("version", -1, "%63s", versions->texts[n]);
      versions->size = 64;
      return OK;
    }
    case 0x13e:  // SYSTEM_GET_BUILD_VERSION_V2
      for (int n = 0; n < 3; n++) read_description("version", -1, "%63s", (char *)words + 256 * n);
      return OK;
    case 0x136:  // SYSTEM_GET_FABRIC_STATUS: there is no fabric manager to wait for
      words[0] = 1;
      return OK;
    case 0x201: return list_gpus(words, size, true);   // GPU_GET_ATTACHED_IDS
    case 0x214: return list_gpus(words, size, false);  // GPU_GET_PROBED_IDS
    case 0x202: return describe_gpu(words, words + 6);  // GPU_GET_ID_INFO
    case 0x205: return describe_gpu(words, words + 4);  // GPU_GET_ID_INFO_V2
    case 0x203:  // GPU_GET_INIT_STATUS
    case 0x279:  // GPU_QUERY_DRAIN_STATE
      words[1] = 0;
      return OK;
    case 0x215: case 0x216: case 0x289: case 0x290:  // Attaching and detaching, which opening and closing have done
      return OK;
    case 0x21b:  // GPU_GET_PCI_INFO
      if (!gpu) return INVALID_ARGUMENT;
      words[1] = 0;
      words[2] = gpu->bus;
      return OK;
    case 0x275: {  // GPU_GET_UUID_FROM_GPU_ID
      struct { u32 id, flags; char uuid[256]; u32 length; } *call = (void *)words;
      if (!gpu) return INVALID_ARGUMENT;
      call->length = write_uuid(gpu, call->flags, call->uuid);
      return OK;
    }
    default: return NOT_SUPPORTED;
  }
}

// The driver lists the processes that have an object of one class.
static enum status list_processes(const struct gpu *gpu, void *parameters) {
  struct { u32 id_type, class, count, pids[]; } *call = parameters;
  call->count = 0;
  for (struct process *process = processes; process < processes + process_count; process++)
    if (process->minor == gpu->minor && process->class == call->class) call->pids[call->count++] = process->pid;
  return OK;
}

static enum status describe_processes(const struct gpu *gpu, void *parameters) {
  struct {
    u32 count;
    struct { u32 pid, index, status; u64 private_bytes, other_bytes[5]; u32 compute_instance, gpu_instance; } list[];
  } *call = parameters;
  for (struct process *process = processes; process < processes + process_count; process++)
    for (u32 n = 0; n < call->count && process->minor == gpu->minor; n++)
      if (call->list[n].pid == process->pid) call->list[n].private_bytes = process->mib << 20;
  return OK;
}

static u32 gpu_fact(u32 index) {
  enum { SMC_MODE = 0x2a, SMC_DISABLED = 2 };
  return index == SMC_MODE ? SMC_DISABLED : 0;
}

// Every size of memory is 80 GiB, in KiB.
static u32 memory_fact(u32 index) { return memchr("\x07\x08\x09\x16\x20", index, 5) ? 80 << 20 : 0; }

static enum status fill_facts(void *parameters, u32 (*fact)(u32 index)) {
  struct { u32 count; struct { u32 index, value; } list[]; } *call = parameters;
  for (u32 n = 0; n < call->count; n++) call->list[n].value = fact(call->list[n].index);
  return OK;
}

static enum status answer_with(void *parameters, const void *answer, size_t size) {
  memcpy(parameters, answer, size);
  return OK;
}
#define WORDS(...) (u32[]){__VA_ARGS__}, sizeof((u32[]){__VA_ARGS__})

static enum status control_gpu(const struct gpu *gpu, u32 command, u32 *words) {
  if (gpu->is_lost) return GPU_IS_LOST;
  switch (command) {
    case 0x800280: return answer_with(words, WORDS(1));  // GPU_GET_NUM_SUBDEVICES
    case 0x800288: return answer_with(words, WORDS(1));  // GPU_QUERY_SW_STATE_PERSISTENCE: off
    case 0x800289: return answer_with(words, WORDS(0));  // GPU_GET_VIRTUALIZATION_MODE: none
    case 0x80028e: return answer_with(words, "", 1);     // GPU_GET_VGX_CAPS: none
    case 0x800292: return answer_with(words, WORDS(2, HOPPER_GRAPHICS, HOPPER_COMPUTE));  // GPU_GET_CLASSLIST_V2
    case 0x800294: return answer_with(words, WORDS(0));  // GPU_GET_BRAND_CAPS
    case 0x20800102: return fill_facts(words, gpu_fact);     // GPU_GET_INFO_V2
    case 0x20801303: return fill_facts(words, memory_fact);  // FB_GET_INFO_V2
    case 0x20800110:  // GPU_GET_NAME_STRING
      strcpy((char *)(words + 1), "NVIDIA H100 80GB HBM3");
      return OK;
    case 0x2080014a: {  // GPU_GET_GID_INFO
      struct { u32 index, flags, length; char uuid[256]; } *call = (void *)words;
      call->length = write_uuid(gpu, call->flags, call->uuid);
      return OK;
    }
    case 0x2080018d: return list_processes(gpu, words);      // GPU_GET_PIDS
    case 0x2080018e: return describe_processes(gpu, words);  // GPU_GET_PID_INFO
    case 0x208001a3:  // GET_GPU_FABRIC_PROBE_INFO
      return gpu->has_fabric ? answer_with(words, gpu->fabric, sizeof gpu->fabric) : NOT_SUPPORTED;
    case 0x20800301: return OK;                       // EVENT_SET_NOTIFICATION
    case 0x20800406: return correlate_clocks(words);  // TIMER_GET_GPU_CPU_TIME_CORRELATION_INFO
    case 0x20802096: return fill_ring(gpu, words);    // PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2
    case 0x20801701: return answer_with(words, WORDS(0x180, 0, 0xa1));  // MC_GET_ARCH_INFO: Hopper
    case 0x20801801: return answer_with(words, WORDS(H100_PCI_ID, 0x16c110de, 0xa1, 0x2330));  // BUS_GET_PCI_INFO
    default: return NOT_SUPPORTED;
  }
}

// ---- ioctl ----

static void list_cards(void *parameters, u32 size) {
  struct { u32 is_valid, domain, bus, pci_id, id, unused[9], minor, name[3]; } *cards = parameters;
  memset(cards, 0, size);
  for (int n = 0; n < gpu_count; n++) {
    cards[n].is_valid = true;
    cards[n].bus = gpus[n].bus;
    cards[n].pci_id = H100_PCI_ID;
    cards[n].id = id_of(&gpus[n]);
    cards[n].minor = gpus[n].minor;
  }
}

static void control(void *parameters) {
  struct { u32 client, object, command, flags; u32 *words; u32 size, status; } *call = parameters;
  struct object *object = find_object(call->client, call->object);
  if (object && object->gpu) call->status = control_gpu(object->gpu, call->command, call->words);
  else call->status = control_driver(call->command, call->words, call->size);
  if (call->status == NOT_SUPPORTED && getenv("STAND_IN_TRACE")) fprintf(stderr, "unknown control %#x\n", call->command);
}

static void answer(int fd, int number, u32 *words, u32 size) {
  switch (number) {
    case 200: list_cards(words, size); break;      // CARD_INFO
    case 206: case 207: words[3] = OK; break;      // ALLOC_OS_EVENT, FREE_OS_EVENT
    case 209: words[2] = OPERATING_SYSTEM; break;  // STATUS_CODE, which is asked after an open has failed
    case 210: words[1] = true; break;              // CHECK_VERSION_STR
    case 218:                                      // WAIT_OPEN_COMPLETE
      sleep_until(files[fd].started_at_ms);
      words[0] = words[1] = OK;
      break;
    case 0x29:  // RM_FREE
      free_object(words[0], words[2]);
      words[3] = OK;
      break;
    case 0x2a: control(words); break;  // RM_CONTROL
    case 0x2b:                         // RM_ALLOC, which has a short form and a long one
      words[size == 32 ? 7 : 10] = allocate((struct allocation *)words);
      break;
    case 0x52: {  // RM_GET_EVENT_DATA
      struct { struct event *event; u32 has_more, status; } *call = (void *)words;
      call->status = next_xid(fd, call->event) ? OK : OPERATING_SYSTEM;
      call->has_more = next_xid(fd, NULL);
      break;
    }
  }
}

int ioctl(int fd, unsigned long request, ...) {
  void *argument = OPTIONAL_ARGUMENT(void *, request);
  if (!is_ours(fd)) return syscall(SYS_ioctl, fd, request, argument);
  pthread_mutex_lock(&driver_lock);
  catch_up();
  answer(fd, _IOC_NR(request), argument, _IOC_SIZE(request));
  pthread_mutex_unlock(&driver_lock);
  return 0;
}
