<?php

declare(strict_types=1);

namespace Toolcell;

use ReflectionParameter;
use ReflectionProperty;

/** What a parameter or property declares about the values that it takes. */
final class Slot
{
    private const COLLECTION = '\??(?:(?<list>[\w\\\\]+)\[\]'
        . '|(?:list|array)<(?:(?<key>\w+),\s*)?(?<item>[\w\\\\]+)>)';

    /** @return list<string> the members of its type, which it must have */
    public static function typeNames(ReflectionParameter|ReflectionProperty $slot): array
    {
        $type = $slot->getType();
        $names = $type instanceof \ReflectionUnionType ? $type->getTypes() : [$type];
        $names = array_map(fn ($member) => ltrim((string) $member, '?'), $names);
        return array_map(fn ($name) => $name === 'self' ? $slot->getDeclaringClass()->name : $name, $names);
    }

    /** @return ?array{item: string, map: bool} from `Item[]`, `list<Item>` or `array<string, Item>` */
    public static function collection(ReflectionParameter|ReflectionProperty $slot): ?array
    {
        $type = self::COLLECTION;
        $found = preg_match("/@var\s+$type/", self::ownComment($slot), $match)
            || preg_match("/@param\s+$type\S*\s+\\$$slot->name\b/", self::outerComment($slot), $match);
        return $found ? ['item' => $match['item'] ?? $match['list'], 'map' => ($match['key'] ?? '') === 'string'] : null;
    }

    /** The class of a collection's items, if they are to be instances. */
    public static function itemClass(ReflectionParameter|ReflectionProperty $slot): ?string
    {
        $owner = $slot->getDeclaringClass();
        $collection = $owner ? self::collection($slot) : null;
        return $collection ? Binder::resolveClass($collection['item'], $owner) : null;
    }

    public static function ownComment(ReflectionParameter|ReflectionProperty $slot): string
    {
        if ($slot instanceof ReflectionParameter) {
            $slot = $slot->isPromoted() ? $slot->getDeclaringClass()->getProperty($slot->name) : null;
        }
        return (string) $slot?->getDocComment();
    }

    /** The doc comment of a parameter's function. */
    public static function outerComment(ReflectionParameter|ReflectionProperty $slot): string
    {
        return $slot instanceof ReflectionParameter ? (string) $slot->getDeclaringFunction()->getDocComment() : '';
    }

    /** Whether the input may set this property, unless it is readonly and has a value by then. */
    public static function isOpen(ReflectionProperty $property): bool
    {
        return !$property->isStatic()
            && ($property->isPublic() || $property->getAttributes())
            && !(PHP_VERSION_ID >= 80400 && $property->isVirtual());
    }
}
