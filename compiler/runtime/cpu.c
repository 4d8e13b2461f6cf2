#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "compiler/runtime/executor.h"
#include "compiler/runtime/pool.h"

enum { kHugePage = 2 << 20 };

typedef struct cpu_executor {
  opsmith_executor base;
  opsmith_pool* pool;
  int threads;
  double started;
} cpu_executor;

typedef struct cpu_module {
  const opsmith_code* code;
  void* local;
  size_t local_stride;
} cpu_module;

static size_t round_up(size_t value, size_t to) { return (value + to - 1) / to * to; }

// Besides sparing the TLB, a huge page covers the cache's sets evenly, where scattered small pages
// make the same kernel faster in one process than in the next.
size_t opsmith_cpu_page_bytes(size_t bytes) {
  return bytes >= kHugePage / 8 ? kHugePage : (size_t)sysconf(_SC_PAGESIZE);
}

static opsmith_status allocate(opsmith_executor*, size_t bytes, void** memory) {
  const size_t page = opsmith_cpu_page_bytes(bytes);
  const size_t length = round_up(bytes, page);
  char* mapped =
      mmap(NULL, length + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return opsmith_out_of_memory(bytes);
  const size_t before = round_up((uintptr_t)mapped, page) - (uintptr_t)mapped;
  if (before != 0) munmap(mapped, before);
  munmap(mapped + before + length, page - before);
  *memory = mapped + before;
  if (page == kHugePage) madvise(*memory, length, MADV_HUGEPAGE);
  return OPSMITH_OK;
}

static void release(opsmith_executor*, void* memory, size_t bytes) {
  munmap(memory, round_up(bytes, opsmith_cpu_page_bytes(bytes)));
}

static opsmith_status copy(opsmith_executor*, void* to, const void* from, size_t bytes, void*) {
  memcpy(to, from, bytes);
  return OPSMITH_OK;
}

static opsmith_status load(opsmith_executor* self, const opsmith_code* code, void** result) {
  size_t stride = 1;
  for (int32_t index = 0; index < code->routine_count; ++index) {
    const size_t needed = code->routines[index].local_bytes;
    if (needed > stride) stride = needed;
  }
  // Whole pages keep one thread's prefetcher out of the next thread's memory.
  stride = round_up(stride, 4096);
  cpu_module* module = malloc(sizeof *module);
  if (!module) return opsmith_out_of_memory(sizeof *module);
  *module = (cpu_module){.code = code, .local_stride = stride};
  const size_t bytes = stride * ((cpu_executor*)self)->threads;
  const opsmith_status status = allocate(self, bytes, &module->local);
  if (status != OPSMITH_OK) {
    free(module);
    return status;
  }
  // Takes the page faults now, with a NaN, so that nothing can come to rely on zeros.
  memset(module->local, 0xff, bytes);
  *result = module;
  return OPSMITH_OK;
}

static void unload(opsmith_executor* self, void* loaded) {
  cpu_module* module = loaded;
  release(self, module->local, module->local_stride * ((cpu_executor*)self)->threads);
  free(module);
}

static opsmith_status launch(opsmith_executor* self, void* loaded, int32_t index, int64_t items,
                             void* const* parameters, void*) {
  const cpu_module* module = loaded;
  const opsmith_routine* routine = &module->code->routines[index];
  const opsmith_job job = {routine->function, parameters, items, module->local,
                           module->local_stride};
  opsmith_pool_run(((cpu_executor*)self)->pool, &job);
  return OPSMITH_OK;
}

static opsmith_status wait_for(opsmith_executor*, void*) { return OPSMITH_OK; }

static opsmith_status start(opsmith_executor* self, void*) {
  ((cpu_executor*)self)->started = opsmith_microseconds();
  return OPSMITH_OK;
}

static opsmith_status stop(opsmith_executor* self, void*, double* microseconds) {
  *microseconds = opsmith_microseconds() - ((cpu_executor*)self)->started;
  return OPSMITH_OK;
}

static void close_executor(opsmith_executor* self) {
  opsmith_pool_destroy(((cpu_executor*)self)->pool);
  free(self);
}

opsmith_status opsmith_open_cpu(const opsmith_options* options, opsmith_executor** executor) {
  cpu_executor* cpu = malloc(sizeof *cpu);
  if (!cpu) return opsmith_out_of_memory(sizeof *cpu);
  *cpu = (cpu_executor){.base = {1, false, allocate, release, allocate, release, copy, load, unload,
                                 launch, wait_for, start, stop, close_executor},
                        .threads = options->threads};
  const opsmith_status status = opsmith_pool_create(cpu->threads, &cpu->pool);
  if (status == OPSMITH_OK) {
    *executor = &cpu->base;
  } else {
    free(cpu);
  }
  return status;
}
