<?php

declare(strict_types=1);

namespace Toolcell;

use FFI;

/** Runs a tool's setup function once, and forks each call from what it left. */
final class Setup
{
    private const SIGINT = 2;
    private const PATH_MAX = 4096;
    /** What PHP exports to its extensions, and offers to no script. */
    private const ENGINE = 'void php_free_shutdown_functions(void); char *php_get_temporary_directory(void);';
    /** As PHP 8.2 and 8.3 lay it out. */
    private const RANDOM = 'struct { void *lcg; bool lcg_is_seeded; } random_globals;';

    private static FFI $engine;
    private static ?FFI\CData $temporaryFolder = null;

    /** Call this before anything asks for the temporary folder, which PHP works out only once. */
    public static function prepare(): void
    {
        self::$engine = FFI::cdef(self::ENGINE);
        // A long name makes PHP keep a buffer that any lane's folder fits in.
        $folder = getenv('TMPDIR');
        putenv('TMPDIR=' . str_repeat('x', self::PATH_MAX));
        $buffer = self::$engine->php_get_temporary_directory();
        self::$temporaryFolder = strlen(FFI::string($buffer)) === self::PATH_MAX ? $buffer : null;
        putenv("TMPDIR=$folder");
        self::setTemporaryFolder($folder);
    }

    /** Lets the time limit stop setup with a traceback. */
    public static function listen(): void
    {
        if (function_exists('pcntl_signal')) {
            pcntl_async_signals(true);
            pcntl_signal(self::SIGINT, self::interrupt(...), restart_syscalls: false);
        }
    }

    /** Call this once the source has loaded. Returns only in a call's child. */
    public static function run(Request $request): EntryPoint
    {
        $entry = EntryPoint::afterSetup($request);
        if (function_exists('pcntl_signal')) {
            pcntl_signal(self::SIGINT, SIG_DFL);
        }
        Shutdown::flush();
        // A collection writes to all that it can reach, which would copy setup's data into each call.
        gc_collect_cycles();
        gc_disable();
        gc_mem_caches();
        $random = in_array(intdiv(PHP_VERSION_ID, 100), [802, 803]) && !PHP_ZTS ? FFI::cdef(self::RANDOM) : null;
        $request->reply('value', 'null');
        self::$engine->php_free_shutdown_functions();
        WarmParent::forkFromSetup(static function (): void {
            self::setTemporaryFolder(getenv('TMPDIR'));
            clearstatcache(true);
        });
        mt_srand();
        if ($random) {
            $random->random_globals->lcg_is_seeded = false; // No function reseeds `lcg_value`.
        }
        return $entry;
    }

    private static function setTemporaryFolder(string $folder): void
    {
        if (self::$temporaryFolder !== null) {
            FFI::memcpy(self::$temporaryFolder, "$folder\0", strlen($folder) + 1);
        }
    }

    private static function interrupt(): never
    {
        throw new SetupInterrupted('setup was interrupted');
    }
}

final class SetupInterrupted extends \Error
{
}
