<?php

declare(strict_types=1);

namespace Toolcell;

/** The C library. Layouts and constants are those of 64-bit Linux, on x86 and Arm alike. */
final class Libc
{
    public const PR_SET_DUMPABLE = 4;
    public const O_CLOEXEC = 0x80000;
    public const LANDLOCK_RESTRICT_SELF = 446;
    public const SIGPIPE = 13;
    private const EINTR = 4;
    private const CHUNK = 65536;

    private const DECLARATIONS = <<<'C'
        struct iovec { void *base; size_t length; };
        struct msghdr {
            void *name; unsigned name_length;
            struct iovec *iov; size_t iov_length;
            void *control; size_t control_length;
            int flags;
        };
        struct rights { size_t length; int level; int type; int descriptors[4]; };
        struct timeval { long seconds; long microseconds; };
        struct rusage { struct timeval user; struct timeval system; long max_rss; long rest[13]; };

        int *__errno_location(void);
        void _exit(int status);
        int close(int descriptor);
        int connect(int socket, const char *address, unsigned length);
        int dup(int descriptor);
        int dup3(int from, int to, int flags);
        int fork(void);
        int getpid(void);
        long lseek(int descriptor, long offset, int whence);
        int open(const char *path, int flags);
        int prctl(int option, long a, long b, long c, long d);
        ssize_t read(int descriptor, void *buffer, size_t size);
        ssize_t recvmsg(int descriptor, struct msghdr *message, int flags);
        int setsid(void);
        void *signal(int number, void *handler);
        int socket(int domain, int type, int protocol);
        long syscall(long number, long a, long b);
        int wait4(int pid, int *status, int options, struct rusage *usage);
        ssize_t write(int descriptor, const char *bytes, size_t size);
        C;

    public static \FFI $c;
    private static \FFI\CData $buffer;

    public static function load(): void
    {
        if (!extension_loaded('ffi')) {
            WarmParent::quit(
                'PHP needs its FFI extension: `apt install php-common`, `dnf install php-ffi` '
                . 'or `docker-php-ext-install ffi`, with `extension=ffi` in php.ini.'
            );
        }
        self::$c = \FFI::cdef(self::DECLARATIONS);
        self::$buffer = self::$c->new('char[' . self::CHUNK . ']');
    }

    /** Some bytes, or none at the end. */
    public static function read(int $descriptor): string
    {
        do {
            $count = self::$c->read($descriptor, self::$buffer, self::CHUNK);
        } while ($count < 0 && self::interrupted());
        return $count > 0 ? \FFI::string(self::$buffer, $count) : '';
    }

    public static function write(int $descriptor, string $bytes): void
    {
        while ($bytes !== '') {
            $count = self::$c->write($descriptor, $bytes, strlen($bytes));
            if ($count >= 0) {
                $bytes = substr($bytes, $count);
            } elseif (!self::interrupted()) {
                return;
            }
        }
    }

    public static function interrupted(): bool
    {
        return self::$c->__errno_location()[0] === self::EINTR;
    }
}
