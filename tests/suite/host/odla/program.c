/* Uses the ODLA memory API as a C program would. With an argument, it expects that status
 * from every call that needs a driver. */
#include <ODLA/odla.h>

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                \
  do {                                                                  \
    if (!(condition)) {                                                 \
      fprintf(stderr, "line %d: %s is false\n", __LINE__, #condition); \
      exit(1);                                                          \
    }                                                                   \
  } while (0)

#define EXPECT(expected, call)                                           \
  do {                                                                   \
    odla_status status = (call);                                         \
    if (status != (expected)) {                                          \
      fprintf(stderr, "line %d: %s gave %d\n", __LINE__, #call, status); \
      exit(1);                                                           \
    }                                                                    \
  } while (0)

#define OK(call) EXPECT(ODLA_SUCCESS, call)
#define INVALID(call) EXPECT(ODLA_INVALID_PARAM, call)

static char *device(size_t size) {
  void *memory = NULL;
  OK(odla_AllocateDeviceMemory(&memory, size));
  CHECK(memory != NULL);
  return memory;
}

static char *pinned(size_t size) {
  void *memory = NULL;
  OK(odla_AllocateHostMemory(&memory, size));
  CHECK(memory != NULL);
  return memory;
}

/* Sends bytes through every direction, with both kinds of host memory, at odd offsets. */
static void round_trip(size_t size, uint32_t seed) {
  char *source = malloc(size), *sink = calloc(size, 1);
  char *first = device(size + 3), *second = device(size);
  char *stage = pinned(size + 1), *back = pinned(size);
  CHECK(source != NULL && sink != NULL);
  for (size_t i = 0; i < size; i++) {
    seed = seed * 1664525u + 1013904223u;
    source[i] = (char)(seed >> 24);
  }

  OK(odla_CopyMemory(first + 3, source, size, ODLA_MEMCPY_H2D));
  OK(odla_CopyMemory(second, first + 3, size, ODLA_MEMCPY_D2D));
  OK(odla_CopyMemory(stage + 1, second, size, ODLA_MEMCPY_D2H));
  CHECK(stage[0] == 0 && memcmp(stage + 1, source, size) == 0);

  OK(odla_CopyMemory(back, stage + 1, size, ODLA_MEMCPY_H2H));
  OK(odla_CopyMemory(first, back, size, ODLA_MEMCPY_H2D));
  memset(back, 0, size); /* The copy is complete, so this must not show. */
  OK(odla_CopyMemory(sink, first, size, ODLA_MEMCPY_D2H));
  CHECK(memcmp(sink, source, size) == 0);

  OK(odla_FreeDeviceMemory(first));
  OK(odla_FreeDeviceMemory(second));
  OK(odla_FreeHostMemory(stage));
  OK(odla_FreeHostMemory(back));
  free(source);
  free(sink);
}

static void *worker(void *seed) {
  round_trip(1, (uint32_t)(uintptr_t)seed);
  round_trip(100003, (uint32_t)(uintptr_t)seed);
  return device(16);
}

/* These are the first calls, so the threads also race to start the driver. */
static void threads(void) {
  pthread_t threads[4];
  for (uintptr_t i = 0; i < 4; i++) CHECK(pthread_create(&threads[i], NULL, worker, (void *)i) == 0);
  for (int i = 0; i < 4; i++) {
    void *memory;
    CHECK(pthread_join(threads[i], &memory) == 0);
    OK(odla_FreeDeviceMemory(memory));
  }
}

/* What needs no driver. */
static void trivial_calls(void) {
  char text[] = "abcdef";
  void *memory = text;
  OK(odla_AllocateDeviceMemory(&memory, 0));
  CHECK(memory == NULL);
  OK(odla_AllocateHostMemory(&memory, 0));
  OK(odla_FreeDeviceMemory(NULL));
  OK(odla_FreeHostMemory(NULL));
  OK(odla_CopyMemory(NULL, NULL, 0, ODLA_MEMCPY_H2D));
  OK(odla_CopyMemory(text + 1, text, 4, ODLA_MEMCPY_H2H));
  CHECK(strcmp(text, "aabcdf") == 0);

  INVALID(odla_AllocateDeviceMemory(NULL, 8));
  INVALID(odla_AllocateHostMemory(NULL, 8));
  INVALID(odla_FreeHostMemory(text));
  INVALID(odla_FreeDeviceMemory(text));
  INVALID(odla_CopyMemory(NULL, text, 1, ODLA_MEMCPY_H2D));
  INVALID(odla_CopyMemory(text, NULL, 1, ODLA_MEMCPY_D2H));
  INVALID(odla_CopyMemory(text, text + 1, 1, (odla_memcpy_type)4));
  INVALID(odla_CopyMemory(text, text + 1, 0, (odla_memcpy_type)-1));
  INVALID(odla_CopyMemory(text, text + 1, SIZE_MAX, ODLA_MEMCPY_H2H));
}

static void bad_copies(void) {
  char plain[256] = {7}, zeros[100] = {0};
  char *memory = device(100), *other = device(256), *host = pinned(100);
  OK(odla_CopyMemory(memory, zeros, 100, ODLA_MEMCPY_H2D));

  INVALID(odla_CopyMemory(memory, plain, 101, ODLA_MEMCPY_H2D));
  INVALID(odla_CopyMemory(memory + 99, plain, 2, ODLA_MEMCPY_H2D));
  INVALID(odla_CopyMemory(memory + 100, plain, 1, ODLA_MEMCPY_H2D));
  INVALID(odla_CopyMemory(plain, memory + 1, 100, ODLA_MEMCPY_D2H));
  INVALID(odla_CopyMemory(other, memory, 101, ODLA_MEMCPY_D2D));
  INVALID(odla_CopyMemory(host, other, 101, ODLA_MEMCPY_D2H));
  INVALID(odla_CopyMemory(host + 1, plain, 100, ODLA_MEMCPY_H2H));
  INVALID(odla_CopyMemory(host + 100, plain, 1, ODLA_MEMCPY_H2H));
  INVALID(odla_CopyMemory(memory + 1, memory, 50, ODLA_MEMCPY_D2D));
  /* Pointers on the wrong side. */
  INVALID(odla_CopyMemory(memory, plain, 8, ODLA_MEMCPY_H2H));
  INVALID(odla_CopyMemory(memory, other, 8, ODLA_MEMCPY_H2D));
  INVALID(odla_CopyMemory(plain, zeros, 8, ODLA_MEMCPY_H2D));
  INVALID(odla_CopyMemory(plain, host, 8, ODLA_MEMCPY_D2H));

  OK(odla_CopyMemory(plain, memory, 100, ODLA_MEMCPY_D2H));
  CHECK(memcmp(plain, zeros, 100) == 0 && memcmp(host, zeros, 100) == 0);
  OK(odla_FreeDeviceMemory(memory));
  INVALID(odla_CopyMemory(memory, plain, 8, ODLA_MEMCPY_H2D));
  OK(odla_FreeDeviceMemory(other));
  OK(odla_FreeHostMemory(host));
}

static void bad_frees_and_sizes(void) {
  char *memory = device(64), *host = pinned(64);
  INVALID(odla_FreeDeviceMemory(memory + 1));
  INVALID(odla_FreeDeviceMemory(host));
  INVALID(odla_FreeHostMemory(memory));
  OK(odla_FreeDeviceMemory(memory));
  OK(odla_FreeHostMemory(host));
  INVALID(odla_FreeDeviceMemory(memory));
  INVALID(odla_FreeHostMemory(host));

  void *huge = memory;
  EXPECT(ODLA_MEM_ERROR, odla_AllocateDeviceMemory(&huge, (size_t)1 << 50));
  CHECK(huge == NULL);
  EXPECT(ODLA_MEM_ERROR, odla_AllocateDeviceMemory(&huge, SIZE_MAX));
  EXPECT(ODLA_MEM_ERROR, odla_AllocateHostMemory(&huge, SIZE_MAX));
}

int main(int argc, char **argv) {
  trivial_calls();
  if (argc > 1) {
    odla_status expected = (odla_status)atoi(argv[1]);
    void *memory = argv;
    EXPECT(expected, odla_AllocateDeviceMemory(&memory, 8));
    CHECK(memory == NULL);
    EXPECT(expected, odla_AllocateHostMemory(&memory, 8));
    EXPECT(expected, odla_CopyMemory(&memory, &argc, 1, ODLA_MEMCPY_H2D));
    return 0;
  }
  threads();
  trivial_calls();
  bad_copies();
  bad_frees_and_sizes();
  round_trip(((size_t)9 << 20) + 5, 1); /* Large enough for the transfer threads. */
  device(32);                           /* Exiting with live memory is fine. */
  return 0;
}
