<?php

declare(strict_types=1);

namespace Toolcell;

use FFI;

/** The parent's half of the cell protocol (docs/reference/runtimes.md). */
final class WarmParent
{
    public const CHANNEL = 3;
    /** PHP holds its main script open, on the first descriptor that was free. */
    private const SCRIPT = 4;
    private const HURRY = 'h';

    /** @return list<string> the names in a variable, which the tool will not see */
    public static function takeNames(string $variable): array
    {
        $names = explode(',', (string) getenv($variable));
        putenv($variable);
        unset($_ENV[$variable], $_SERVER[$variable]);
        return array_values(array_filter($names));
    }

    /** @param array<string, string> $variables */
    public static function setVariables(array $variables): void
    {
        foreach ($variables as $name => $value) {
            putenv("$name=$value");
            $_ENV[$name] = $_SERVER[$name] = $value;
        }
    }

    public static function quit(string $reason): never
    {
        fwrite(STDERR, "$reason\n");
        exit(1);
    }

    /** Be the warm parent. Returns only in a child, once for each call, with whether it has time to warm up. */
    public static function forkChildren(): bool
    {
        // PHP ignores SIGPIPE, and the programs that a tool starts would inherit that.
        // A handler that does nothing protects PHP just as well, and `exec` resets it.
        Libc::$c->signal(Libc::SIGPIPE, Libc::$c->getpid);
        return self::forkOnRequest((int) getenv('TOOLCELL_RULESET'));
    }

    /** Be the template, having replied to a request for setup. Returns only in a call's child. */
    public static function forkFromSetup(\Closure $onEnteringLane): void
    {
        $c = Libc::$c;
        self::readLine();
        self::forkOnRequest(0);
        if ($c->fork() !== 0) { // The template would wait for its own child, and fork no other lane's parent.
            $c->_exit(0);
        }
        Libc::write(self::CHANNEL, 'ready ' . getmypid() . "\n");
        $lane = json_decode(self::readLine(), true, flags: JSON_THROW_ON_ERROR);
        chdir($lane['cwd']);
        self::setVariables($lane['env']);
        $onEnteringLane();
        self::forkOnRequest($lane['confine'] ? $c->dup(0) : 0);
        // Each call gets its own position in the files that setup left open.
        foreach ($lane['reopen'] as [$descriptor, $path, $offset]) {
            if (($own = $c->open($path, 0)) < 0) {
                self::quit("cannot open $path again, which setup left open.");
            }
            $c->lseek($own, $offset, SEEK_SET);
            $c->dup3($own, $descriptor, Libc::O_CLOEXEC);
            $c->close($own);
        }
    }

    /** The supervisor sends nothing after such a line until it has an answer. */
    private static function readLine(): string
    {
        for ($line = ''; !str_ends_with($line, "\n"); $line .= $bytes) {
            if (($bytes = Libc::read(self::CHANNEL)) === '') {
                Libc::$c->_exit(0);
            }
        }
        return $line;
    }

    private static function forkOnRequest(int $ruleset): bool
    {
        $c = Libc::$c;
        $c->prctl(Libc::PR_SET_DUMPABLE, 0, 0, 0, 0);
        $status = $c->new('int');
        $usage = $c->new('struct rusage');
        Libc::write(self::CHANNEL, "ready\n");
        while (true) {
            [$command, $descriptors] = self::receiveCommand();
            $child = $c->fork();
            if ($child === 0) {
                self::becomeChild($descriptors, $ruleset);
                return $command !== self::HURRY;
            }
            if ($child < 0) {
                self::quit('cannot fork: the cell is out of processes or memory');
            }
            foreach ($descriptors as $descriptor) {
                $c->close($descriptor);
            }
            do {
                $reaped = $c->wait4($child, FFI::addr($status), 0, FFI::addr($usage));
            } while ($reaped < 0 && Libc::interrupted());
            $cpu = ($usage->user->seconds + $usage->system->seconds) * 1_000_000
                + $usage->user->microseconds + $usage->system->microseconds;
            Libc::write(self::CHANNEL, "$status->cdata $cpu $usage->max_rss\n");
        }
    }

    /** @return array{string, list<int>} the command's byte, and the child's descriptors */
    private static function receiveCommand(): array
    {
        $c = Libc::$c;
        $command = $c->new('char[1]');
        $vector = $c->new('struct iovec');
        $vector->base = FFI::addr($command);
        $vector->length = 1;
        $rights = $c->new('struct rights');
        $message = $c->new('struct msghdr');
        $message->iov = FFI::addr($vector);
        $message->iov_length = 1;
        $message->control = FFI::addr($rights);
        $message->control_length = FFI::sizeof($rights);
        do {
            $count = $c->recvmsg(self::CHANNEL, FFI::addr($message), 0);
        } while ($count < 0 && Libc::interrupted());
        if ($count <= 0) {
            $c->_exit(0);
        }
        return [$command[0], array_values(unpack('i4', FFI::string($rights->descriptors, 16)))];
    }

    /** @param list<int> $descriptors */
    private static function becomeChild(array $descriptors, int $ruleset): void
    {
        $c = Libc::$c;
        $c->setsid();
        foreach ($descriptors as $target => $descriptor) {
            $c->dup3($descriptor, $target, $target === self::CHANNEL ? Libc::O_CLOEXEC : 0);
            $c->close($descriptor);
        }
        // Its offset and locks would pass from call to call. It is replaced, not closed, because
        // PHP will close that number before the tool's shutdown functions run.
        $c->dup3(2, self::SCRIPT, Libc::O_CLOEXEC);
        $c->prctl(Libc::PR_SET_DUMPABLE, 1, 0, 0, 0);
        if ($ruleset) {
            if ($c->syscall(Libc::LANDLOCK_RESTRICT_SELF, $ruleset, 0) < 0) {
                self::quit('cannot enter the Landlock rule set.');
            }
            $c->close($ruleset);
        }
    }
}
