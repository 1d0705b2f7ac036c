<?php

/** The PHP harness: preload, fork, then load the tool as a real file and call it. */

declare(strict_types=1);

namespace Toolcell;

require __DIR__ . '/Libc.php';
require __DIR__ . '/WarmParent.php';
require __DIR__ . '/packages/Packages.php';
require __DIR__ . '/Request.php';
require __DIR__ . '/Source.php';
require __DIR__ . '/PhpTool.php';
require __DIR__ . '/input/Field.php';
require __DIR__ . '/EntryPoint.php';
require __DIR__ . '/input/Slot.php';
require __DIR__ . '/input/Binder.php';
require __DIR__ . '/input/ListLikeObjects.php';
require __DIR__ . '/JsonValues.php';
require __DIR__ . '/errors.php';
require __DIR__ . '/ToolCalls.php';
require __DIR__ . '/Shutdown.php';
require __DIR__ . '/Setup.php';
require __DIR__ . '/imports/WarmImports.php';

final class Harness
{
    public static Request $request;
    /** The file that was loaded. A call that is forked from setup loads none of its own. */
    private static string $source;

    public static function preload(): void
    {
        Libc::load();
        Setup::prepare();
        ListLikeObjects::setUp();
        Source::register();
        if ($proxy = getenv('http_proxy')) {
            require __DIR__ . '/HttpStream.php';
            HttpStream::useProxy($proxy);
        }
        // The working directory holds the caller's files. Without ".", PHP looks there last.
        $folders = array_diff(explode(PATH_SEPARATOR, get_include_path()), ['.']);
        set_include_path(implode(PATH_SEPARATOR, $folders) ?: '/usr/share/php');
        Packages::preload();
        spl_autoload_register(static fn (string $class) => WarmImports::declare($class) || PhpTool::provide($class));
        self::warmUp(); // Compiles the regular expressions once, for every child.
        foreach (WarmParent::takeNames('TOOLCELL_PRELOAD') as $name) {
            if (extension_loaded($name)) {
                continue;
            }
            if (is_file((string) stream_resolve_include_path($name))) {
                require_once $name;
            } elseif (!function_exists('dl') || !@dl($name)) {
                WarmParent::quit(
                    "cannot preload \"$name\": it is neither a PHP extension nor a file on the "
                    . 'include path (' . get_include_path() . '). Install it beside the server, '
                    . "or list its Composer package in the tool's `dependencies` instead."
                );
            }
        }
        WarmImports::start();
    }

    public static function prepareChild(bool $hasTime): void
    {
        mt_srand();
        set_exception_handler(self::report(...));
        register_shutdown_function(self::reportFatalError(...));
        register_shutdown_function(WarmImports::report(...));
        if ($hasTime) {
            self::warmUp();
        }
    }

    /** Waits for the call, and returns what to `require`. */
    public static function load(): string
    {
        $request = self::await();
        self::$source = $request->source;
        if ($request->mode === 'setup') {
            Setup::listen();
        }
        // `realpath($argv[0]) === __FILE__` is PHP's main guard: it holds only for a script.
        if ($request->script) {
            $GLOBALS['argv'] = $_SERVER['argv'] = [$request->source];
            foreach (['PHP_SELF', 'SCRIPT_NAME', 'SCRIPT_FILENAME', 'PATH_TRANSLATED'] as $key) {
                $_SERVER[$key] = $request->source;
            }
        }
        return $request->mode === 'session' || $request->runsAsStep ? __DIR__ . '/session/steps.php' : Source::includePath($request);
    }

    public static function serve(): void
    {
        try {
            if (self::$request->mode === 'setup') {
                $entry = Setup::run(self::$request);
                Shutdown::$skipsDestructors = true;
                register_shutdown_function(self::reportFatalError(...));
                self::await()->reply(...self::call($entry, self::$request));
            } elseif (!self::$request->script) {
                self::$request->reply(...self::call(EntryPoint::find(self::$request), self::$request));
            }
            Shutdown::expect(0);
        } catch (\Throwable $error) {
            self::report($error);
        }
    }

    private static function await(): Request
    {
        self::$request = Request::await();
        $_SERVER['REQUEST_TIME_FLOAT'] = microtime(true);
        $_SERVER['REQUEST_TIME'] = time();
        return self::$request;
    }

    /** Runs the common code now, so that the real call does not wait for its page faults. */
    private static function warmUp(): void
    {
        $request = Request::sample(__DIR__ . '/warmup.php');
        $function = require Source::includePath($request);
        $parameters = (new \ReflectionFunction($function))->getParameters();
        $input = JsonValues::decode($request->takeInput());
        JsonValues::utf8(JsonValues::encode($function(...Binder::arguments($parameters, $input))));
        clearstatcache(true);
    }

    /** @return array{string, string} the reply's kind and body */
    private static function call(EntryPoint $entry, Request $request): array
    {
        if ($request->mode === 'inspect') {
            $request->setup && EntryPoint::findSetup($request, $entry);
            require __DIR__ . '/inspection/Inspection.php';
            return ['value', JsonValues::encode(Inspection::of($entry, $entry->wholeInput($request)))];
        }
        $json = $request->takeInput();
        $named = $entry->namedArguments($request, $json);
        $arguments = $named ?? $entry->wholeArguments($json);
        unset($json);
        $value = ($entry->function)(...$arguments);
        if (($entry->isToolClass || ($entry->takesText && $named === null)) && is_string($value)) {
            return ['text', JsonValues::utf8($value)];
        }
        return ['value', JsonValues::encode($value)];
    }

    private static function report(\Throwable $error): void
    {
        $request = self::$request;
        $failure = Failure::ofThrowable($error, $request->mode === 'tool' ? self::$source : $request->source);
        if ($request->script) {
            Libc::write(2, "PHP Fatal error:  Uncaught $failure->traceback\n");
        }
        $request->fail($failure, $error instanceof InputError ? 'invalid_input' : 'error');
        Shutdown::expect(1);
    }

    /** A fatal error cannot be caught. PHP has already printed it. */
    private static function reportFatalError(): void
    {
        $fatal = E_ERROR | E_PARSE | E_CORE_ERROR | E_COMPILE_ERROR | E_USER_ERROR;
        $error = error_get_last();
        if ($error === null || !($error['type'] & $fatal)) {
            return;
        }
        ini_set('memory_limit', '-1');
        if (preg_match('/^(Allowed memory size|Out of memory)/', $error['message'])) {
            self::$request->reply('memory_limit');
        } elseif (self::$request->mode !== 'session') { // A session's reply would mean that it is alive.
            self::$request->fail(Failure::ofFatalError($error, self::$source));
        }
        if (Shutdown::$skipsDestructors) {
            Shutdown::expect(255);
        }
    }
}

Harness::preload();
Harness::prepareChild(WarmParent::forkChildren());
// Here, outside any function, the tool's top-level variables are real globals.
require Harness::load();
Harness::serve();
