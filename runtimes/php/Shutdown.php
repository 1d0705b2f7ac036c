<?php

declare(strict_types=1);

namespace Toolcell;

/**
 * Does the parts of a normal exit that a tool relies on, and skips PHP's slow teardown.
 *
 * PHP runs shutdown functions, and then destructors, each in the order of their making. So a
 * shutdown function that is registered from another comes after the tool's, and an object that
 * is made in a destructor does too. If the tool calls `exit` on the way, this chain breaks and
 * PHP ends as usual, with an exit code that only it knows.
 */
final class Shutdown
{
    /** The kinds of stream that may hold bytes for a file until they close. */
    private const BUFFERED = ['STDIO', 'ZLIB', 'BZip2', 'user-space'];

    /** PHP's destructor phase writes to every object, which would copy all of setup's into the call. */
    public static bool $skipsDestructors = false;
    /** @var list<self> */
    private static array $waiting = [];

    private function __construct(private readonly int $exitCode, private readonly bool $last)
    {
    }

    /** Call this when nothing is left to run but PHP's shutdown. */
    public static function expect(int $exitCode): void
    {
        register_shutdown_function(register_shutdown_function(...), static function () use ($exitCode): void {
            if (self::$skipsDestructors) {
                self::leaveNow($exitCode);
            }
            self::$waiting[] = new self($exitCode, last: false);
        });
    }

    /** Writes what PHP has buffered, and leaves the streams open. */
    public static function flush(): void
    {
        self::flushOutput();
        array_map(fflush(...), self::writers());
    }

    public function __destruct()
    {
        if (!$this->last) {
            self::$waiting[] = new self($this->exitCode, last: true);
            return;
        }
        set_error_handler(null);
        if (self::flushOutput() && self::closeStreams()) {
            Request::leave($this->exitCode);
        }
        exit($this->exitCode);
    }

    private static function leaveNow(int $exitCode): void
    {
        set_error_handler(null);
        if (self::flushOutput()) {
            foreach (array_reverse(self::writers()) as $stream) {
                is_resource($stream) && @fclose($stream); // An outer stream closes its inner one.
            }
            Request::leave($exitCode);
        }
    }

    /** @return array<resource> */
    private static function writers(): array
    {
        return array_filter(get_resources('stream'), static function ($stream): bool {
            ['stream_type' => $type, 'mode' => $mode] = stream_get_meta_data($stream);
            return in_array($type, self::BUFFERED) && strpbrk($mode, 'waxc+');
        });
    }

    /** False if a buffer was made unremovable: only PHP can end that. */
    private static function flushOutput(): bool
    {
        while (ob_get_level() > 0) {
            if (!@ob_end_flush()) {
                return false;
            }
        }
        return true;
    }

    /**
     * A stream's filters give their last bytes only when it closes. False if there is more than
     * plain files and pipes: other streams may own one another, in an order that only PHP knows.
     */
    private static function closeStreams(): bool
    {
        $streams = get_resources('stream');
        foreach ($streams as $stream) {
            if (stream_get_meta_data($stream)['stream_type'] !== 'STDIO') {
                return false;
            }
        }
        foreach (array_reverse($streams) as $stream) {
            @fclose($stream);
        }
        return true;
    }
}
