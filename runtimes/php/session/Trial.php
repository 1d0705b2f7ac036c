<?php

declare(strict_types=1);

namespace Toolcell;

/** The fatal error that a step would have met. */
final class TrialError extends \Exception
{
    /** @param array{message: string, file: string, line: int} $fatal */
    public function __construct(public readonly array $fatal)
    {
    }
}

/** Compiles a step in a fork first, because most errors that PHP's compiler finds end the process. */
final class Trial
{
    /** @var resource|null in the fork, where to report */
    private static $report = null;

    /** Call this before any step, whose shutdown functions would otherwise come first. */
    public static function setUp(): void
    {
        register_shutdown_function(static function (): void {
            if (self::$report) {
                fwrite(self::$report, json_encode(error_get_last(), JSON_INVALID_UTF8_SUBSTITUTE));
                Libc::$c->_exit(0);
            }
        });
    }

    /** If no process or descriptor is available, the step runs without this check. */
    public static function run(string $path, string $code): void
    {
        if (!$pair = @stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0)) {
            return;
        }
        $fork = Libc::$c->fork();
        if ($fork === 0) {
            self::$report = $pair[1];
            self::compile($path, $code);
        }
        fclose($pair[1]);
        $fatal = json_decode(stream_get_contents($pair[0]), true);
        while ($fork > 0 && Libc::$c->wait4($fork, null, 0, null) < 0 && Libc::interrupted());
        if ($fatal && !self::mayLoadWhatIsMissing($fatal['message'], $code)) {
            throw new TrialError($fatal);
        }
    }

    private static function compile(string $path, string $code): never
    {
        set_error_handler(null);
        error_reporting(0);
        error_clear_last();
        ob_start(fn () => '');
        try {
            require Source::provide($path, $code);
        } catch (\Throwable) {
            // The session survives this, and reports it if the step meets it too.
        }
        Libc::$c->_exit(0);
    }

    private static function mayLoadWhatIsMissing(string $message, string $code): bool
    {
        return preg_match('/not (found|available)$/', $message)
            && preg_match('/\b(require|include|spl_autoload_register)/i', $code);
    }
}
