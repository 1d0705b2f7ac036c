<?php

declare(strict_types=1);

namespace Toolcell;

/** Compiles, in the parent, the classes of installed libraries. It runs none of their code. */
final class ClassCompiler
{
    // Compiled code makes every fork slower, whether the call uses it or not.
    private const MAX_BYTES = 4 << 20;
    private const TRIAL_SECONDS = 20;

    public static ?\Closure $compiled = null;
    private static \FFI $engine;

    /** @param list<string> $names */
    public static function compileLibraries(array $names): void
    {
        try {
            // Unlike `eval`, this takes a file's name. Unlike `require`, it does not count as including it.
            self::$engine = \FFI::cdef('int zend_eval_stringl(const char *, size_t, void *, const char *);
                unsigned alarm(unsigned); int open(const char *, int);');
        } catch (\FFI\Exception) {
            return;
        }
        $room = self::MAX_BYTES;
        foreach (extension_loaded('tokenizer') ? $names : [] as $name) {
            $path = (string) stream_resolve_include_path($name);
            $found = WarmImports::nameOf($path) === $name ? self::trial(fn () => self::survey($path)) : null;
            WarmImports::$known += array_flip([$path, ...$found['files'] ?? []]);
            foreach ($found['classes'] ?? [] as $class => [$autoloader, $file]) {
                if (!isset(WarmImports::$classes[$class]) && ($room -= filesize($file)) > 0) {
                    WarmImports::$classes[$class] = [$autoloader, $file, self::compile($file)];
                }
            }
        }
        clearstatcache(true);
        gc_collect_cycles();
        gc_mem_caches();
    }

    /** What the function returns in a fork, or null if it warns, fails, exits or hangs. */
    private static function trial(\Closure $function): mixed
    {
        [$reader, $writer] = stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0);
        $c = Libc::$c;
        if (($fork = $c->fork()) === 0) {
            self::$engine->alarm(self::TRIAL_SECONDS);
            $nothing = self::$engine->open('/dev/null', 2);
            array_map(fn (int $descriptor) => $c->dup3($nothing, $descriptor, 0), [0, 1, 2, WarmParent::CHANNEL]);
            register_shutdown_function(fn () => $c->_exit(0));
            error_clear_last();
            try {
                $answer = $function();
                fwrite($writer, json_encode(error_get_last() ? null : $answer) . "\n");
            } finally {
                $c->_exit(0);
            }
        }
        fclose($writer);
        stream_set_timeout($reader, self::TRIAL_SECONDS);
        $answer = json_decode((string) fgets($reader), true);
        while ($fork > 0 && $c->wait4($fork, null, 0, null) < 0 && Libc::interrupted());
        return $answer;
    }

    /** In a trial: the files that a library includes, and the classes that its autoloaders then offer. */
    private static function survey(string $path): array
    {
        $before = get_included_files();
        require_once $path;
        $files = array_values(array_diff(get_included_files(), $before));
        $autoloaders = array_filter(WarmImports::autoloaderFiles(), WarmImports::nameOf(...));
        // A folder inside another has an autoloader of its own.
        usort($autoloaders, fn (string $a, string $b) => strlen($b) - strlen($a));
        $classes = [];
        foreach (array_diff($autoloaders, array_keys(WarmImports::$known)) as $autoloader) {
            $tree = new \RecursiveIteratorIterator(new \RecursiveDirectoryIterator(dirname($autoloader)));
            foreach (preg_grep('/\.php$/', array_keys(iterator_to_array($tree))) as $file) {
                $class = self::parse($file)[0] ?? null;
                $isOffered = fn () => self::isOffered($class, $file, $autoloader);
                if ($class && !isset($classes[strtolower($class)]) && self::trial($isOffered)) {
                    $classes[strtolower($class)] = [$autoloader, $file];
                }
            }
        }
        return compact('files', 'classes');
    }

    /** In a trial: whether the file compiles, and that autoloader gets the class from it. */
    private static function isOffered(string $class, string $file, string $autoloader): bool
    {
        self::compile($file);
        $exists = fn () => class_exists($class, false) || interface_exists($class, false)
            || trait_exists($class, false);
        foreach (spl_autoload_functions() as $function) {
            if (WarmImports::fileOf($function) === $autoloader && !$exists()) {
                $function($class);
                return $exists() && (new \ReflectionClass($class))->getFileName() === $file;
            }
        }
        return false;
    }

    private static function compile(string $file): \Closure
    {
        $code = self::parse($file)[1];
        self::$compiled = null;
        self::$engine->zend_eval_stringl($code, strlen($code), null, $file);
        return self::$compiled;
    }

    /**
     * Null unless the file has one class, and nothing else but `declare`, `namespace` and `use`.
     *
     * @return ?array{string, string} the class, and code with the same lines that leaves its declaration in `$compiled`
     */
    private static function parse(string $file): ?array
    {
        $text = (string) file_get_contents($file);
        $tokens = array_values(array_filter(\PhpToken::tokenize($text), fn ($token) => !$token->isIgnorable()));
        [$at, $namespace, $start] = [0, '', strlen('<?php')];
        while (($tokens[$at] ?? null)?->is([T_DECLARE, T_NAMESPACE, T_USE])) {
            $namespace = $tokens[$at]->is(T_NAMESPACE) ? ($tokens[$at + 1]->text ?? '') . '\\' : $namespace;
            while (isset($tokens[$at]) && !$tokens[$at]->is(';')) {
                $at++;
            }
            $start = ($tokens[$at++]->pos ?? 0) + 1;
        }
        [$name, $depth, $rest] = [null, 0, array_slice($tokens, $at)];
        $kinds = [T_CLASS, T_INTERFACE, T_TRAIT, T_ENUM];
        $opening = [T_ATTRIBUTE, T_ABSTRACT, T_FINAL, T_READONLY, ...$kinds];
        if (!str_starts_with($text, '<?php') || !($rest[0] ?? null)?->is($opening)) {
            return null;
        }
        foreach ($rest as $position => $token) {
            if (!$name && $token->is($kinds) && ($rest[$position + 1] ?? null)?->is(T_STRING)) {
                $name = $namespace . $rest[$position + 1]->text;
            }
            $depth += (int) $token->is([ord('{'), T_CURLY_OPEN, T_DOLLAR_OPEN_CURLY_BRACES]);
            if ($token->is(ord('}')) && --$depth === 0) {
                $code = substr($text, 5, $start - 5) . ' \\' . self::class . '::$compiled = static function () {'
                    . substr($text, $start, $token->pos + 1 - $start) . '};';
                return $name && $position === count($rest) - 1 ? [$name, $code] : null;
            }
        }
        return null;
    }
}
