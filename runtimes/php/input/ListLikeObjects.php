<?php

declare(strict_types=1);

namespace Toolcell;

/**
 * Remembers which of the input's arrays were `{}` or `{"0": ...}`: as PHP arrays they equal lists.
 *
 * They are known by address. PHP shares one array among its copies until one is written to, so
 * an array keeps its address wherever the tool moves it, and gets another when it is changed.
 * The tool's own `[]` is never mistaken for one, and the tool sees nothing but ordinary arrays.
 */
final class ListLikeObjects
{
    /** @var array<int, array> by address; held here so that no address is used again */
    private static array $known = [];
    private static mixed $probe = 0;
    /** The first word of `$probe`'s zval: an integer's value, or an array's address. */
    private static \FFI\CData $word;
    /** Owns the type of `$word`. */
    private static \FFI $engine;

    public static function setUp(): void
    {
        self::$engine = $engine = \FFI::cdef(<<<'C'
            void *zend_get_executed_scope(void);
            intptr_t *zend_read_static_property(void *scope, const char *name, size_t length, bool silent);
            C);
        self::$word = $engine->zend_read_static_property($engine->zend_get_executed_scope(), 'probe', 5, false);
    }

    /** The members of a JSON object, as an array that `isObject` will recognise. */
    public static function remember(array $members): array
    {
        if (!array_is_list($members)) {
            return $members;
        }
        // A string key makes this a hash table of its own, which `array_values` has to copy.
        $array = [];
        $array[''] = null;
        unset($array['']);
        foreach ($members as $key => $member) {
            $array[$key] = $member;
        }
        return self::$known[self::address($array)] = $array;
    }

    public static function isObject(array $array): bool
    {
        return !array_is_list($array) || (self::$known && isset(self::$known[self::address($array)]));
    }

    private static function address(array $array): int
    {
        self::$probe = $array;
        return self::$word[0];
    }
}
