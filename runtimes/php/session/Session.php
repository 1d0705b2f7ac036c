<?php

declare(strict_types=1);

namespace Toolcell;

/** The child's half of a session: one reply for each step. */
final class Session
{
    private static Request $request;
    private static Imports $imports;
    private static Declarations $declarations;
    private static Step $step;

    public static function begin(Request $request): void
    {
        if (!extension_loaded('tokenizer')) {
            WarmParent::quit('A session needs the tokenizer extension of PHP. Install it beside the server.');
        }
        self::$request = $request;
        self::$imports = new Imports();
        self::$declarations = new Declarations();
        Trial::setUp();
        if (!$request->script) {
            Stop::listen();
        }
        // PHP would end the process.
        set_error_handler(
            static fn (int $level, string $message, string $file, int $line)
                => throw new \ErrorException($message, 0, $level, $file, $line),
            E_USER_ERROR,
        );
    }

    /** Returns what to `require`. */
    public static function load(): string
    {
        clearstatcache(true); // Files came with the step.
        Packages::refresh();
        $path = self::$request->source;
        $code = Source::withOpeningTag(file_get_contents($path));
        self::$step = $step = new Step($code, self::$imports, self::$declarations->forNextStep());
        if ($trial = $step->trialCode()) {
            Trial::run($path, $trial);
            [self::$imports, self::$declarations] = [$step->imports, $step->declarations];
            self::$declarations->activate();
        }
        return Source::provide($path, $step->code());
    }

    public static function succeed(mixed $value): void
    {
        Stop::rethrow(); // A library may have caught it.
        // A file that returns nothing gives 1.
        $json = self::encode($value === 1 && !self::$step->hasValue ? null : $value);
        self::flush();
        self::$request->reply('value', $json);
    }

    public static function fail(\Throwable $error): void
    {
        [$error, Stop::$pending] = [Stop::$pending ?? $error, null];
        if ($error instanceof ExitError && $error->getCode() === 0) {
            self::succeed(null);
            return;
        }
        $failure = $error instanceof TrialError
            ? Failure::ofFatalError($error->fatal, self::$request->source)
            : Failure::ofThrowable($error, self::$request->source);
        self::flush();
        self::$request->fail($failure->reworded(Declarations::explain(...)));
    }

    public static function awaitStep(): void
    {
        self::$request = self::$request->next();
    }

    private static function encode(mixed $value): string
    {
        try {
            // Encoding would use a generator up.
            return JsonValues::encode($value instanceof \Generator ? 'Generator' : $value);
        } catch (ResultError | \JsonException) {
            return json_encode(trim(print_r($value, true)), JSON_INVALID_UTF8_SUBSTITUTE | JSON_UNESCAPED_UNICODE);
        }
    }

    private static function flush(): void
    {
        if (!self::$request->script) {
            Stop::listen();
        }
        WarmImports::report();
        try {
            while (ob_get_level() > 0 && @ob_end_flush());
            foreach (get_resources('stream') as $stream) {
                if (in_array(stream_get_meta_data($stream)['stream_type'], ['STDIO', 'ZLIB'])) {
                    @fflush($stream);
                }
            }
        } catch (\Throwable $error) {
            Libc::write(2, "cannot flush the step's output: {$error->getMessage()}\n");
        }
    }
}
