<?php

declare(strict_types=1);

namespace Toolcell;

/** Decodes the input, and turns what a tool returns into the JSON that a person would expect. */
final class JsonValues
{
    private const MAX_DEPTH = 1000;
    private const FLAGS = JSON_THROW_ON_ERROR | JSON_PRESERVE_ZERO_FRACTION
        | JSON_UNESCAPED_UNICODE | JSON_UNESCAPED_SLASHES | JSON_UNESCAPED_LINE_TERMINATORS;
    private const NOT_UTF8 = 'the result holds a string that is not UTF-8. Cut text with mb_substr, '
        . 'not substr; write binary data to a file, or encode it with base64_encode.';

    public static function decode(string $json): mixed
    {
        try {
            if (preg_match('/\d{19}/', $json)) {
                self::refuseHugeIntegers($json);
            }
            // Only input that may hold `{}` or `{"0": ...}` pays for a walk in PHP.
            if (!preg_match('/\{\s*+(\}|"0"|"\\\\u0030")/', $json)) {
                return self::parse($json);
            }
            // An object cannot have a key that starts with NUL. So there, every key gets a prefix.
            $prefixed = str_contains($json, '"\u0000');
            $json = $prefixed ? self::withPrefixedKeys($json) : $json;
            $objects = json_decode($json, false, self::MAX_DEPTH, JSON_THROW_ON_ERROR);
            return self::withArrays($objects, $prefixed);
        } catch (\JsonException $error) {
            throw new InputError("PHP cannot read the input: {$error->getMessage()}");
        }
    }

    public static function encode(mixed $value): string
    {
        // The tool may have lowered it, which would drop digits.
        ini_set('serialize_precision', '-1');
        try {
            return json_encode(self::plain($value, 0), self::FLAGS, self::MAX_DEPTH + 1);
        } catch (\JsonException $error) {
            throw $error->getCode() === JSON_ERROR_UTF8 ? new ResultError(self::NOT_UTF8) : $error;
        }
    }

    public static function utf8(string $text): string
    {
        return preg_match('//u', $text) ? $text : throw new ResultError(self::NOT_UTF8);
    }

    private static function parse(string $json, int $flags = 0): mixed
    {
        return json_decode($json, true, self::MAX_DEPTH, $flags | JSON_THROW_ON_ERROR);
    }

    private static function refuseHugeIntegers(string $json): void
    {
        if (self::parse($json) !== self::parse($json, JSON_BIGINT_AS_STRING)) {
            throw new InputError(
                'the input holds an integer that does not fit in 64 bits, which PHP would round. '
                . 'Send it as a string.'
            );
        }
    }

    private static function withPrefixedKeys(string $json): string
    {
        // With no quote left inside a string, every second piece is one.
        $pieces = explode('"', strtr($json, ['\\\\' => '\\\\', '\\"' => '\u0022']));
        for ($at = 1; $at < count($pieces); $at += 2) {
            if (str_starts_with(ltrim($pieces[$at + 1]), ':')) {
                $pieces[$at] = "_$pieces[$at]";
            }
        }
        return implode('"', $pieces);
    }

    private static function withArrays(mixed $value, bool $prefixed): mixed
    {
        if (!is_array($value) && !is_object($value)) {
            return $value;
        }
        $items = [];
        foreach ((array) $value as $key => $item) {
            $key = $prefixed && is_string($key) ? substr($key, 1) : $key;
            $items[$key] = is_scalar($item) ? $item : self::withArrays($item, $prefixed);
        }
        return is_object($value) ? ListLikeObjects::remember($items) : $items;
    }

    private static function plain(mixed $value, int $depth): mixed
    {
        if (is_float($value)) {
            return is_finite($value) ? $value : null;
        }
        if ($value === null || is_scalar($value)) {
            return $value;
        }
        if ($depth >= self::MAX_DEPTH) {
            throw new ResultError('the result has a cycle, or is nested over ' . self::MAX_DEPTH . ' deep');
        }
        if (is_array($value)) {
            return self::plainItems($value, ListLikeObjects::isObject($value), $depth);
        }
        return match (true) {
            $value instanceof \JsonSerializable && ($data = $value->jsonSerialize()) !== $value
                => self::plain($data, $depth + 1),
            $value instanceof \UnitEnum => $value->value ?? $value->name,
            $value instanceof \DateTimeInterface
                => $value->format($value->format('u') === '000000' ? 'c' : 'Y-m-d\TH:i:s.uP'),
            $value instanceof \DateTimeZone => $value->getName(),
            $value instanceof \Closure
                => throw new ResultError('the result holds a function, which has no JSON form'),
            $value instanceof \SimpleXMLElement => json_decode(json_encode($value, self::FLAGS)),
            $value instanceof \Traversable => self::plain(self::drain($value), $depth + 1),
            $value instanceof \Stringable && !get_object_vars($value) => (string) $value,
            is_object($value) => self::plainItems(get_object_vars($value), true, $depth),
            default => throw new ResultError(
                'the result holds a ' . get_debug_type($value) . ', which has no JSON form'
            ),
        };
    }

    private static function plainItems(array $items, bool $asObject, int $depth): array|object
    {
        $plain = [];
        foreach ($items as $key => $item) {
            $plain[$key] = is_string($item) || is_int($item) ? $item : self::plain($item, $depth + 1);
        }
        return $asObject && array_is_list($plain) ? (object) $plain : $plain;
    }

    /** Keeps string keys only: `yield from` repeats integer keys, which would drop items. */
    private static function drain(\Traversable $iterator): array
    {
        $items = [];
        foreach ($iterator as $key => $item) {
            if (is_string($key)) {
                $items[$key] = !array_key_exists($key, $items) ? $item : throw new ResultError(
                    "the result has the key \"$key\" twice in one object. Make its keys differ, or yield pairs."
                );
            } else {
                $items[] = $item;
            }
        }
        return $items;
    }
}
