<?php

declare(strict_types=1);

namespace Toolcell;

/**
 * Sends PHP's own HTTP streams through the cell's proxy. curl finds it unaided.
 *
 * A proxy in the default context would not do: other contexts do not inherit it, `request_fulluri`
 * must differ by scheme, and PHP checks every later certificate against the context's first host.
 * So each request, a redirect too, gets a new context. As an array, this is the response's headers.
 */
final class HttpStream extends \ArrayObject
{
    private const SCHEMES = ['http', 'https'];
    private const ONLY_GET_HEADERS = 512;

    private static string $proxy;

    /** @var resource|null set by PHP */
    public $context;
    /** @var resource */
    private $body;

    public static function useProxy(string $url): void
    {
        self::$proxy = str_replace('http://', 'tcp://', $url);
        self::register();
    }

    public function stream_open(string $url, string $mode, int $flags): bool
    {
        if ($flags & self::ONLY_GET_HEADERS) {
            throw new \Error("get_headers() does not work through a tool's proxy. Use curl.");
        }
        $options = stream_context_get_options($this->context ?? stream_context_get_default());
        $follows = $options['http']['follow_location'] ?? true;
        for ($left = $options['http']['max_redirects'] ?? 20; $left > 0; $left--) {
            [$body, $headers, $problem] = self::request($url, $mode, $options);
            $this->exchangeArray($GLOBALS['http_response_header'] = [...$this, ...$headers]);
            if (!$body) {
                return self::fail($url, $problem);
            }
            $isRedirect = preg_match('/^\S+ (30[12378]).*^location:\h*(\S+)/ims', implode("\n", $headers), $match);
            if (!($follows && $isRedirect) || ($left <= 1 && !empty($options['http']['ignore_errors']))) {
                $this->body = $body;
                return true;
            }
            $next = self::resolve($match[2], $url);
            $sameSite = self::origin($next) === self::origin($url);
            $options['http'] = self::redirected($options['http'] ?? [], (int) $match[1], $sameSite);
            $url = $next;
        }
        return self::fail($url, 'Redirection limit reached, aborting');
    }

    public function stream_read(int $size): string|false
    {
        return fread($this->body, $size);
    }

    public function stream_eof(): bool
    {
        return feof($this->body);
    }

    public function stream_set_option(int $option, int $first, ?int $second): bool
    {
        return match ($option) {
            STREAM_OPTION_BLOCKING => stream_set_blocking($this->body, (bool) $first),
            STREAM_OPTION_READ_TIMEOUT => stream_set_timeout($this->body, $first, $second),
            default => false,
        };
    }

    /** @return resource */
    public function stream_cast()
    {
        return $this->body;
    }

    public function stream_stat(): bool
    {
        return false;
    }

    public function url_stat(): bool
    {
        return false;
    }

    private static function register(): void
    {
        foreach (array_intersect(self::SCHEMES, stream_get_wrappers()) as $scheme) {
            stream_wrapper_unregister($scheme);
            stream_wrapper_register($scheme, self::class, STREAM_IS_URL);
        }
    }

    /** @return array{resource|false, list<string>, string} the body, the headers, and PHP's warnings */
    private static function request(string $url, string $mode, array $options): array
    {
        $scheme = strtolower((string) strstr($url, '://', before_needle: true));
        if (!in_array($scheme, self::SCHEMES)) {
            return [false, [], 'a redirect may lead only to http or https'];
        }
        $options['http']['proxy'] ??= self::$proxy;
        $options['http']['request_fulluri'] ??= $scheme === 'http' && $options['http']['proxy'];
        $options['http']['follow_location'] = false;
        $warnings = [];
        set_error_handler(function (int $level, string $message) use (&$warnings): void {
            $warnings[] = trim(preg_replace('/^fopen\(.*?\): (Failed to open stream: )?/', '', $message));
        });
        try {
            stream_wrapper_restore($scheme);
            $body = fopen($url, $mode, context: stream_context_create($options));
        } finally {
            self::register();
            restore_error_handler();
        }
        return [$body, $http_response_header ?? [], implode('; ', $warnings)];
    }

    private static function fail(string $url, string $problem): bool
    {
        trigger_error("cannot open $url: $problem", E_USER_WARNING);
        return false;
    }

    private static function origin(string $url): string
    {
        return preg_replace('~^(\w+://[^/?#]*).*~s', '$1', $url);
    }

    private static function resolve(string $location, string $base): string
    {
        $origin = self::origin($base);
        $path = (string) parse_url($base, PHP_URL_PATH) ?: '/';
        return match (true) {
            (bool) preg_match('/^[a-z][\w+.-]*:/i', $location) => $location,
            str_starts_with($location, '//') => strstr($base, '//', before_needle: true) . $location,
            $location[0] === '/' => $origin . $location,
            $location[0] === '?' => $origin . $path . $location,
            default => $origin . substr($path, 0, strrpos($path, '/') + 1) . $location,
        };
    }

    /** As in curl: only 307 and 308 repeat a body, and credentials stay with their site. */
    private static function redirected(array $http, int $status, bool $sameSite): array
    {
        $headers = preg_split('/[\r\n]+/', implode("\n", (array) ($http['header'] ?? [])), flags: PREG_SPLIT_NO_EMPTY);
        if ($status < 307 && ($http['method'] ?? '') !== 'HEAD') {
            unset($http['method'], $http['content']);
            $headers = preg_grep('/^content-(type|length):/i', $headers, PREG_GREP_INVERT);
        }
        if (!$sameSite) {
            $headers = preg_grep('/^(authorization|cookie|host|proxy-authorization):/i', $headers, PREG_GREP_INVERT);
        }
        return ['header' => $headers] + $http;
    }
}
