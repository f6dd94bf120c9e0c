/* Makes the calls that no shell command makes. Each probe prints the errno it got, or 0. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

static int say(long result) {
    printf("%d\n", result < 0 ? errno : 0);
    return 0;
}

static int dial(int family, void *address, socklen_t length) {
    int fd = socket(family, SOCK_STREAM, 0);
    return say(fd < 0 ? fd : connect(fd, address, length));
}

/* Fails one call with an errno from now on: always, or when its first argument has a bit of `mask`. */
static void deny(unsigned call, unsigned mask, unsigned error) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JSET, mask, 0, mask ? 1 : 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) exit(99);
}

int main(int count, char **words) {
    const char *what = words[1];
    if (!strcmp(what, "call")) {
        long a[6] = {0};
        for (int i = 2; i < count; i++) a[i - 2] = strtol(words[i], NULL, 0);
        return say(syscall(a[0], a[1], a[2], a[3], a[4], a[5]));
    }
#ifdef __x86_64__
    if (!strcmp(what, "unshare-32")) {
        long result;
        __asm__ volatile("int $0x80" : "=a"(result) : "a"(310), "b"(CLONE_NEWUSER) : "memory");
        errno = -result;
        return say(result);
    }
#endif
    if (!strcmp(what, "truncate")) return say(truncate(words[2], 0));
    if (!strcmp(what, "open-truncating")) return say(open(words[2], O_RDONLY | O_TRUNC));
    if (!strcmp(what, "type")) return say(ioctl(0, TIOCSTI, "\n"));
    if (!strcmp(what, "tcp")) {
        struct sockaddr_in address = {AF_INET, htons(atoi(words[2])), {htonl(INADDR_LOOPBACK)}};
        return dial(AF_INET, &address, sizeof address);
    }
    if (!strcmp(what, "unix")) {
        struct sockaddr_un address = {AF_UNIX};
        strcpy(address.sun_path, words[2]);
        if (words[2][0] == '@') address.sun_path[0] = 0;
        return dial(AF_UNIX, &address, offsetof(struct sockaddr_un, sun_path) + strlen(words[2]));
    }
    if (!strcmp(what, "eat")) {
        size_t bytes = (size_t)atoi(words[2]) << 20;
        volatile char *memory = malloc(bytes);
        for (size_t at = 0; at < bytes; at += 4096) memory[at] = 1;
        return 0;
    }
    if (!strcmp(what, "spin")) {
        while (clock() < atol(words[2]) * (CLOCKS_PER_SEC / 1000)) {}
        return 0;
    }
    if (!strcmp(what, "without")) {
        if (strstr(words[2], "namespaces")) {
            deny(SYS_clone, CLONE_NEWUSER, EPERM);
            deny(SYS_unshare, 0, EPERM);
            deny(SYS_clone3, 0, ENOSYS);
        }
        if (strstr(words[2], "capabilities")) {
            deny(SYS_mount, 0, EACCES);
            deny(SYS_fsopen, 0, EPERM);
            deny(SYS_unshare, CLONE_NEWNET, EPERM);
        }
        if (strstr(words[2], "landlock")) deny(444, 0, ENOSYS);
        if (strstr(words[2], "openat2")) deny(437, 0, ENOSYS);
        if (strstr(words[2], "memfd")) deny(SYS_memfd_create, 0, EACCES);
        execvp(words[3], words + 3);
    }
    return 98;
}
