/* A QEMU plugin that counts how often each translated block runs.
 *
 * The counts are kept in a shared mapping of a file, so they survive a fault or a kill, and a
 * forked child adds to them. plugin.py creates that file and reads it. The few system calls that
 * matter go to QEMU's log, in the form that -d strace has for them, which log.py reads.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Debian 12 has no header for plugins. These declarations hold for API versions 1 to 6. */
struct qemu_plugin_tb;
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *);
uint64_t qemu_plugin_tb_vaddr(const struct qemu_plugin_tb *);
void qemu_plugin_register_vcpu_init_cb(uint64_t, void (*)(uint64_t, unsigned));
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, struct qemu_plugin_tb *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *, void (*)(unsigned, void *), int,
                                          void *);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t, void (*)(uint64_t, unsigned, int64_t, uint64_t,
    uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t));
void qemu_plugin_register_vcpu_syscall_ret_cb(uint64_t,
                                              void (*)(uint64_t, unsigned, int64_t, int64_t));
void qemu_plugin_outs(const char *);

int qemu_plugin_version = API_VERSION;

struct block {
    uint64_t address, length, runs;
};

static struct counts {
    uint64_t is_installed, used, last_address;
    struct block blocks[];
} *counts;
static uint64_t capacity;
static int is_parallel;
/* Counting starts again at the block that is this far from the first, unless that is 0. */
static int64_t start_offset;

static const struct syscall_numbers {
    int64_t mmap, execve, execveat;
} aarch64_numbers = {222, 221, 281}, arm_numbers = {192, 11, 387}, *numbers;
/* The file whose code the current system call maps, or -1. */
static __thread int mapped_file = -1;

static void on_run(unsigned cpu, void *data) {
    struct block *block = data;
    if (is_parallel) {
        __atomic_fetch_add(&block->runs, 1, __ATOMIC_RELAXED);
    } else {
        block->runs++;
    }
    counts->last_address = block->address;
}

static void on_translation(uint64_t id, struct qemu_plugin_tb *tb) {
    uint64_t index = __atomic_fetch_add(&counts->used, 1, __ATOMIC_RELAXED);
    if (index < capacity) {
        struct block *block = &counts->blocks[index];
        block->address = qemu_plugin_tb_vaddr(tb);
        block->length = qemu_plugin_tb_n_insns(tb);
        if (start_offset && block->address == counts->blocks[0].address + start_offset) {
            start_offset = 0;
            for (uint64_t earlier = 0; earlier < index; earlier++) {
                counts->blocks[earlier].runs = 0;
            }
        }
        qemu_plugin_register_vcpu_tb_exec_cb(tb, on_run, 0 /* It reads no registers. */, block);
    }
}

static void on_new_cpu(uint64_t id, unsigned cpu) {
    if (cpu > 0) {
        is_parallel = 1;
    }
}

static void on_fork(void) {
    is_parallel = 1;
}

static void on_syscall(uint64_t id, unsigned cpu, int64_t number, uint64_t address, uint64_t size,
                       uint64_t protection, uint64_t flags, uint64_t file, uint64_t offset,
                       uint64_t unused7, uint64_t unused8) {
    mapped_file = number == numbers->mmap && protection & PROT_EXEC ? (int)file : -1;
    if (number == numbers->execve || number == numbers->execveat) {
        qemu_plugin_outs("0 execve()\n");
    }
}

static void on_syscall_return(uint64_t id, unsigned cpu, int64_t number, int64_t result) {
    if (mapped_file >= 0) {
        char link[32], path[4096], lines[4200];
        snprintf(link, sizeof link, "/proc/self/fd/%d", mapped_file);
        ssize_t length = readlink(link, path, sizeof path);
        snprintf(lines, sizeof lines, "0 open(\"%.*s\") = 0\n0 mmap(PROT_EXEC,0,0) = 0x%llx\n",
                 length > 0 ? (int)length : 0, path,
                 numbers == &arm_numbers ? (uint32_t)result : (unsigned long long)result);
        qemu_plugin_outs(lines);
    }
}

/* QEMU's information begins with the target's name. The arguments are counts=PATH,start=OFFSET. */
int qemu_plugin_install(uint64_t id, const char *const *target_name, int argc, char **argv) {
    int file = open(strchr(argv[0], '=') + 1, O_RDWR);
    off_t size = lseek(file, 0, SEEK_END);
    counts = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (counts == MAP_FAILED) {
        return 1;
    }
    capacity = (size - sizeof *counts) / sizeof(struct block);
    start_offset = atoll(strchr(argv[1], '=') + 1);
    counts->is_installed = 1;
    numbers = strstr(*target_name, "aarch64") ? &aarch64_numbers : &arm_numbers;
    pthread_atfork(on_fork, NULL, NULL);
    qemu_plugin_register_vcpu_init_cb(id, on_new_cpu);
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    qemu_plugin_register_vcpu_syscall_cb(id, on_syscall);
    qemu_plugin_register_vcpu_syscall_ret_cb(id, on_syscall_return);
    return 0;
}
