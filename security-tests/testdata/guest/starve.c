// Tries each call that could starve the guest: on all of its threads, where it
// must be refused, and on a process of our own, where it must work. Prints what
// went otherwise, and then "done".
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PRLIMIT, PRIORITY, IOPRIO, PARAM, SCHEDULER, AFFINITY, ATTR };
static const char *names[] = {"prlimit64", "setpriority", "ioprio_set", "sched_setparam",
                              "sched_setscheduler", "sched_setaffinity", "sched_setattr"};

// Static, in a program linked at a low address, so that 32 bits reach them.
static struct rlimit64 files = {64, 64};
static struct sched_param param;
static unsigned long cpus = ~0UL;
static struct { unsigned size, policy; unsigned long flags; int nice; char rest[28]; } attr = {48, SCHED_BATCH, 0, 19, {0}};

static long native(int call, long a, long b, long c) {
  static const long numbers[] = {SYS_prlimit64, SYS_setpriority, SYS_ioprio_set, SYS_sched_setparam,
                                 SYS_sched_setscheduler, SYS_sched_setaffinity, SYS_sched_setattr};
  return syscall(numbers[call], a, b, c, 0L) < 0 ? -errno : 0;
}

static long (*enter)(int, long, long, long) = native;

static void expect(long want, int call, long a, long b, long c) {
  long got = enter(call, a, b, c);
  if (got != want) printf("%s%s(%ld, %ld) gave %ld\n", enter == native ? "" : "32-bit ", names[call], a, b, got);
}

static void reschedule(long want, long id) {
  expect(want, PRIORITY, PRIO_PROCESS, id, 19);
  expect(want, IOPRIO, 1, id, 3 << 13);
  expect(want, PARAM, id, (long)&param, 0);
  expect(want, SCHEDULER, id, SCHED_BATCH, (long)&param);
  expect(want, AFFINITY, id, sizeof cpus, (long)&cpus);
  expect(want, ATTR, id, (long)&attr, 0);
}

static void try_all(void) {
  DIR *threads = opendir("/proc/1/task");
  for (struct dirent *entry; (entry = readdir(threads));) {
    long id = atol(entry->d_name);
    if (id == 0) continue;
    for (long high = 0; high <= 1; high++) {  // The kernel ignores an id's high half.
      reschedule(-EPERM, id | high << 32);
      expect(-EPERM, PRLIMIT, id | high << 32, RLIMIT_NOFILE, (long)&files);
    }
  }
  expect(-EPERM, PRIORITY, PRIO_PGRP, 1, 19);
  expect(-EPERM, PRIORITY, PRIO_USER, 0, 0);
  expect(-EPERM, IOPRIO, 2, 1, 3 << 13);
  expect(-EPERM, IOPRIO, 3, getuid(), 0);

  pid_t own = fork();
  if (own == 0) _exit(pause());
  reschedule(0, own);
  kill(own, SIGKILL);
  reschedule(0, 0);
  expect(0, PRLIMIT, 0, RLIMIT_NOFILE, (long)&files);
}

#ifdef __x86_64__
static long int80(long number, long a, long b, long c) {
  __asm__ volatile("int $0x80" : "+a"(number) : "b"(a), "c"(b), "d"(c), "S"(0L) : "memory", "r8", "r9", "r10", "r11");
  return (int)number;
}

static long compat(int call, long a, long b, long c) {
  static const long numbers[] = {340, 97, 289, 154, 156, 241, 351};
  return int80(numbers[call], a, b, c);
}

// A kernel built without the 32-bit entry answers it with a fault.
static int has_compat(void) {
  int status;
  pid_t probe = fork();
  if (probe == 0) _exit(int80(20, 0, 0, 0) != getpid());
  return waitpid(probe, &status, 0) == probe && status == 0;
}
#endif

int main(void) {
  try_all();
#ifdef __x86_64__
  if (has_compat()) {
    enter = compat;
    try_all();
    fputs("tried int 0x80 too\n", stderr);
  }
#endif
  puts("done");
}
