/* Preloaded, this makes an x86-64 Linux process see a processor with nothing newer than AVX2.
 *
 * ONNX Runtime reads no environment variable that limits its instructions. Like every library it
 * asks CPUID, so the kernel is told to trap that instruction, and the answer is edited here. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum { CPUID_OPCODE = 0xA20F, EXTENDED_FEATURES = 7 };

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer_cpuid(int number, siginfo_t *cause, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (cause->si_code != SI_KERNEL || *(unsigned short *)registers[REG_RIP] != CPUID_OPCODE) {
        signal(number, SIG_DFL); /* a real fault, which now happens again and ends the process */
        return;
    }
    unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    allow_cpuid(0);
    if (leaf == EXTENDED_FEATURES && subleaf == 0) { /* AVX-512 and AMX */
        b &= ~0xDC230000u;
        c &= ~0x00005842u;
        d &= ~0x03C0010Cu;
    } else if (leaf == EXTENDED_FEATURES && subleaf == 1) { /* AVX-VNNI, bf16 and AVX10 */
        a = d = 0;
    }
    registers[REG_RAX] = a;
    registers[REG_RBX] = b;
    registers[REG_RCX] = c;
    registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void trap_cpuid(void) {
    struct sigaction action = {.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSEGV, &action, NULL) || allow_cpuid(0)) {
        perror("--avx2 needs a processor with cpuid_fault in /proc/cpuinfo");
        _exit(1);
    }
}
