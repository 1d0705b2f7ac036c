<?php

declare(strict_types=1);

namespace Toolcell;

/**
 * Loads source with or without `<?php`. This is a stream wrapper because, unlike `eval`, that
 * keeps `__FILE__`, `__DIR__` and the file's name in errors.
 */
final class Source
{
    private const SCHEME = 'toolcell';

    private static string $path;
    private static string $unread;

    /** @var resource|null set by PHP */
    public $context;

    public static function register(): void
    {
        stream_wrapper_register(self::SCHEME, self::class);
    }

    public static function includePath(Request $request): string
    {
        $code = file_get_contents($path = $request->source);
        // A script prints the blank space before its tag, as in PHP, unless PHP would refuse it.
        $asItIs = $request->script && preg_match('/\A(#!.*+)?\s*+<\?php\b/i', $code)
            && !preg_match('/(^|<\?php|;)\h*+(declare\s*+\(\s*+strict_types|namespace\s++[\w{])/im', $code);
        $tagged = $asItIs ? $code : self::withOpeningTag($code);
        return $tagged === $code ? $path : self::provide($path, $tagged);
    }

    /** Returns what to `require` to run `$code` as the file at `$path`. */
    public static function provide(string $path, string $code): string
    {
        [self::$path, self::$unread] = [$path, $code];
        return self::SCHEME . '://source';
    }

    /** Adds no line, so that line numbers stay the user's. */
    public static function withOpeningTag(string $code): string
    {
        $shebang = str_starts_with($code, '#!') ? strcspn($code, "\n") + 1 : 0;
        $start = $shebang + strspn($code, " \t\n", $shebang);
        if (strcasecmp(substr($code, $start, 5), '<?php') === 0) {
            // Blank space before the tag would be output, which `declare` and `namespace` forbid.
            return $start === $shebang ? $code : '<?php ' . substr_replace($code, '', $start, 5);
        }
        return self::isTemplate($code) ? $code : "<?php $code";
    }

    /** Whether this is text with PHP inside it, and not PHP that only mentions a tag. */
    private static function isTemplate(string $code): bool
    {
        if (stripos($code, '<?php') === false && !str_contains($code, '<?=')) {
            return false;
        }
        if (!function_exists('token_get_all')) {
            return true;
        }
        try {
            token_get_all("<?php $code", TOKEN_PARSE);
            return false;
        } catch (\CompileError) {
            return true;
        }
    }

    public function stream_open(string $url, string $mode, int $options, ?string &$opened): bool
    {
        $opened = self::$path;
        return true;
    }

    public function stream_read(int $size): string
    {
        $chunk = substr(self::$unread, 0, $size);
        self::$unread = substr(self::$unread, $size);
        return $chunk;
    }

    public function stream_eof(): bool
    {
        return self::$unread === '';
    }

    public function stream_stat(): array
    {
        return [];
    }

    public function stream_set_option(): bool
    {
        return false;
    }
}
