<?php

declare(strict_types=1);

namespace Toolcell;

use PhpToken;

/** Ends a step early and keeps the session: on SIGINT, and in place of `exit`. */
abstract class Stop extends \Error
{
    private const SIGINT = 2;

    /** What is stopping this step. */
    public static ?self $pending = null;
    private static int|false $session = false;

    /** Call this after each step too, which may have set a handler of its own. */
    public static function listen(): void
    {
        self::$session = self::$session ?: getmypid();
        if (function_exists('pcntl_signal')) {
            pcntl_async_signals(true);
            pcntl_signal(self::SIGINT, self::interrupt(...), restart_syscalls: false);
        } else {
            Libc::$c->signal(self::SIGINT, Libc::$c->getpid); // It does nothing, and `exec` resets it.
        }
    }

    /**
     * Makes `exit` throw, and each `catch` let a Stop pass.
     *
     * @param list<PhpToken> $tokens of code that parses
     */
    public static function rewrite(array $tokens): void
    {
        if (!self::$session) {
            return;
        }
        $tokens = array_values(array_filter($tokens, fn (PhpToken $token) => !$token->isIgnorable()));
        $inCatch = false;
        foreach ($tokens as $index => $token) {
            if ($token->is(T_EXIT)) {
                $token->text = ' \\' . self::class . '::exit' . ($tokens[$index + 1]->is('(') ? '' : '()');
            } elseif ($inCatch && $token->is('{')) {
                $token->text .= '\\' . self::class . '::rethrow();';
            }
            $inCatch = $token->is(T_CATCH) || ($inCatch && $token->id !== ord('{'));
        }
    }

    public static function exit(mixed $status = 0): never
    {
        if (self::$session !== getmypid()) { // A process that the step forked.
            exit($status);
        }
        echo is_int($status) ? '' : $status;
        $code = is_int($status) ? $status & 255 : 0;
        throw self::$pending = new ExitError("the step exited with code $code", $code);
    }

    public static function rethrow(): void
    {
        if (self::$pending) {
            throw self::$pending;
        }
    }

    /** The stack tells whether the step's code is running: a flag could not be cleared in time. */
    private static function interrupt(): void
    {
        foreach (debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS) as $frame) {
            $place = [$frame['file'] ?? '', $frame['function']];
            if ($place === [__DIR__ . '/steps.php', 'require'] || $place === [__DIR__ . '/Session.php', 'encode']) {
                throw self::$pending = new Interrupted('the step was interrupted');
            }
        }
    }
}

final class Interrupted extends Stop
{
}

final class ExitError extends Stop
{
}
