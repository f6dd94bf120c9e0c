/* Makes the calls that no shell command makes. Each probe prints the errno it got, or 0. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/capability.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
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

/* What Docker's default rules take away: these calls, and all capabilities but fourteen. */
static void like_docker(void) {
    unsigned calls[] = {SYS_unshare, SYS_setns, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_open_tree, SYS_move_mount,
        SYS_fsopen, SYS_fsmount, SYS_fspick, SYS_mount_setattr, SYS_sethostname, SYS_pidfd_getfd, SYS_kcmp, SYS_bpf,
        SYS_keyctl, SYS_add_key, SYS_request_key, SYS_perf_event_open, SYS_userfaultfd, SYS_fanotify_init,
        SYS_io_uring_setup, SYS_open_by_handle_at, SYS_process_madvise, SYS_syslog};
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) deny(calls[i], 0, EPERM);
    deny(SYS_clone, CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP, EPERM);
    deny(SYS_clone3, 0, ENOSYS);
    for (int capability = 0; capability <= CAP_LAST_CAP; capability++)
        if (!(0xa80425fbUL >> capability & 1) && prctl(PR_CAPBSET_DROP, capability) && !geteuid()) exit(99);
}

static struct sockaddr_in loopback(const char *port) {
    return (struct sockaddr_in){AF_INET, htons(atoi(port)), {htonl(INADDR_LOOPBACK)}};
}

/* Tries every way to a TCP and a UDP port but a plain connect. Prints the ways that the filter let through. */
static int around(const char *tcp_port, const char *udp_port) {
    struct sockaddr_in tcp = loopback(tcp_port), udp = loopback(udp_port);
    struct iovec piece = {"x", 1};
    struct mmsghdr message = {{&tcp, sizeof tcp, &piece, 1}};
    int on = 1, fd;
#define STREAM socket(AF_INET, SOCK_STREAM, 0)
#define TRY(name, works) if (works) puts(name)
    TRY("fast-open", sendto(STREAM, "x", 1, MSG_FASTOPEN, (void *)&tcp, sizeof tcp) == 1 || errno != EOPNOTSUPP);
    TRY("fast-open-message", sendmsg(STREAM, &message.msg_hdr, MSG_FASTOPEN) == 1 || errno != EOPNOTSUPP);
    TRY("fast-open-messages", sendmmsg(STREAM, &message, 1, MSG_FASTOPEN) == 1 || errno != EOPNOTSUPP);
    TRY("deferred", !setsockopt(STREAM, IPPROTO_TCP, TCP_FASTOPEN_CONNECT, &on, sizeof on));
    TRY("mptcp", socket(AF_INET, SOCK_STREAM, 262) >= 0);
    TRY("raw", socket(AF_INET, SOCK_RAW, IPPROTO_TCP) >= 0 || socket(AF_PACKET, SOCK_DGRAM, 0) >= 0);
    TRY("unix-datagram", socket(AF_UNIX, SOCK_DGRAM, 0) >= 0);
    struct sockaddr_in6 mapped = {AF_INET6, tcp.sin_port, 0, {{{[10] = 255, 255, 127, 0, 0, 1}}}};
    TRY("mapped", !connect(socket(AF_INET6, SOCK_STREAM, 0), (void *)&mapped, sizeof mapped));
    struct sockaddr_in any = {AF_INET, tcp.sin_port};
    TRY("unspecified", !connect(STREAM, (void *)&any, sizeof any));
    TRY("other-interface", !setsockopt(STREAM, SOL_SOCKET, SO_BINDTODEVICE, "", 0));
    char device[16] = "";
    TRY("any-interface", getsockopt(STREAM, SOL_SOCKET, SO_BINDTODEVICE, device, &(socklen_t){16}) || strcmp(device, "lo"));
    struct ip_mreqn group = {{htonl(0xe00000fb)}, {0}, 1};
    TRY("multicast", !setsockopt(socket(AF_INET, SOCK_DGRAM, 0), IPPROTO_IP, IP_ADD_MEMBERSHIP, &group, sizeof group));
    /* Under another number, nothing reports these calls. */
    message.msg_hdr.msg_name = &udp;
    fd = dup(socket(AF_INET, SOCK_DGRAM, 0));
    TRY("udp-message", sendmsg(fd, &message.msg_hdr, 0) == 1);
    connect(fd, (void *)&udp, sizeof udp);
    TRY("udp-write", write(fd, "x", 1) == 1);
    sendto(socket(AF_INET, SOCK_DGRAM, 0), "x", 1, 0, (void *)&udp, sizeof udp);
    return 0;
}

/* What the racing threads change while a call waits. */
static volatile struct sockaddr_in raced;
static struct sockaddr_in ends[2];
static const char *paths[2];

static void *flip_address(void *unused) {
    for (unsigned turn = 0;; turn++) raced.sin_port = ends[turn & 1].sin_port;
    return unused;
}

static void *flip_descriptor(void *unused) {
    for (int other = open("/dev/null", O_RDONLY);;) {
        int fd = socket(AF_INET, SOCK_STREAM, 0);
        for (int turn = 0; turn < 50; turn++) dup2(turn & 1 ? fd : other, 100);
        close(fd);
    }
    return unused;
}

static void *flip_link(void *unused) {
    for (unsigned turn = 0;; turn++) {
        if (!symlink(paths[turn & 1], "next")) rename("next", "link");
    }
    return unused;
}

/* Connects to its own servers while threads swap in the host's. Prints how often it reached its own. */
static int race(const char *port, const char *path, int rounds) {
    int tcp = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), local = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    struct sockaddr_un own = {AF_UNIX, "own"}, link = {AF_UNIX, "link"};
    socklen_t length = sizeof *ends;
    ends[0] = loopback("0"), ends[1] = loopback(port), paths[0] = "own", paths[1] = path;
    if (bind(tcp, (void *)ends, length) || listen(tcp, 64) || getsockname(tcp, (void *)ends, &length)) return 97;
    if (bind(local, (void *)&own, sizeof own) || listen(local, 64)) return 96;
    memcpy((void *)&raced, ends, length);
    void *(*flippers[])(void *) = {flip_address, flip_descriptor, flip_link};
    pthread_t thread;
    for (int i = 0; i < 3; i++) pthread_create(&thread, NULL, flippers[i], NULL);
    int reached[2] = {0}, fd;
    for (int round = 0; round < rounds || !reached[0] || !reached[1]; round++) {
        connect(fd = socket(AF_INET, SOCK_STREAM, 0), (void *)&raced, length), close(fd);
        connect(100, (void *)&ends[1], length);
        connect(fd = socket(AF_UNIX, SOCK_STREAM, 0), (void *)&link, sizeof link), close(fd);
        while ((fd = accept(tcp, NULL, NULL)) >= 0) reached[0]++, close(fd);
        while ((fd = accept(local, NULL, NULL)) >= 0) reached[1]++, close(fd);
        if (round > 100 * rounds) return 95;
    }
    printf("%d %d\n", reached[0], reached[1]);
    return 0;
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
        struct sockaddr_in address = loopback(words[2]);
        return dial(AF_INET, &address, sizeof address);
    }
    if (!strcmp(what, "unix")) {
        struct sockaddr_un address = {AF_UNIX};
        strcpy(address.sun_path, words[2]);
        if (words[2][0] == '@') address.sun_path[0] = 0;
        return dial(AF_UNIX, &address, offsetof(struct sockaddr_un, sun_path) + strlen(words[2]));
    }
    if (!strcmp(what, "around")) return around(words[2], words[3]);
    if (!strcmp(what, "race")) return race(words[2], words[3], atoi(words[4]));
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
        if (strstr(words[2], "docker")) like_docker();
        if (strstr(words[2], "setfcap") && prctl(PR_CAPBSET_DROP, CAP_SETFCAP)) return 99;
        if (strstr(words[2], "listener")) {
            /* A process can be under only one filter that has a listener. */
            struct sock_filter allow = BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            dup(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &(struct sock_fprog){1, &allow}));
        }
        if (strstr(words[2], "landlock")) deny(444, 0, ENOSYS);
        if (strstr(words[2], "openat2")) deny(437, 0, ENOSYS);
        if (strstr(words[2], "memfd")) deny(SYS_memfd_create, 0, EACCES);
        execvp(words[3], words + 3);
    }
    return 98;
}
