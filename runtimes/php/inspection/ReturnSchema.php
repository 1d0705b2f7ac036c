<?php

declare(strict_types=1);

namespace Toolcell;

use ReflectionClass;
use ReflectionProperty;
use ReflectionType;

/** The JSON Schema of what `JsonValues` makes of a declared return type. An empty one fits anything. */
final class ReturnSchema
{
    private const MAX_BYTES = 32_768;
    /** Classes that each hold the next one twice would otherwise take exponential time. */
    private const MAX_TYPES = 2000;
    /** An `object` may be a date or an iterator, which JSON has as a string or an array. */
    private const BUILT_IN = ['void' => ['type' => 'null'], 'null' => ['type' => 'null'], 'object' => []]
        + InputSchema::BUILT_IN;

    private int $count = 0;

    /** As JSON text. `$asText` means that a returned string is read as JSON, and so may be any. */
    public static function of(\ReflectionFunction $function, bool $asText): ?string
    {
        try {
            $type = $function->getReturnType();
            $schema = (new self())->declared($type, []);
            $isUnknown = !$schema || ($asText && in_array('string', self::names($type), true));
            $text = JsonValues::encode($schema);
            return $isUnknown || strlen($text) > self::MAX_BYTES ? null : $text;
        } catch (\Throwable) {
            return null;
        }
    }

    /** @return list<string> */
    private static function names(?ReflectionType $type): array
    {
        return explode('|', preg_replace('/^\?(.*)/', '$1|null', (string) ($type ?? 'mixed')));
    }

    /** @param list<string> $ancestors the classes that are being described */
    private function declared(?ReflectionType $type, array $ancestors): array
    {
        if (++$this->count > self::MAX_TYPES) {
            throw new \OverflowException();
        }
        $choices = array_map(fn ($name) => self::BUILT_IN[$name] ?? $this->instance($name, $ancestors), self::names($type));
        return in_array([], $choices, true) ? [] : (count($choices) === 1 ? $choices[0] : ['anyOf' => $choices]);
    }

    private function instance(string $name, array $ancestors): array
    {
        $is = fn (string $class) => is_a($name, $class, true);
        return match (true) {
            $is(\JsonSerializable::class) || $is(\SimpleXMLElement::class) => [],
            enum_exists($name) => ['enum' => Binder::choices($name)],
            $is(\DateTimeInterface::class) => ['type' => 'string', 'format' => 'date-time'],
            $is(\DateTimeZone::class) => self::BUILT_IN['string'],
            $is(\Traversable::class) => self::BUILT_IN['iterable'],
            !class_exists($name) || in_array($name, $ancestors, true) => [],
            default => $this->members(new ReflectionClass($name), [...$ancestors, $name]),
        };
    }

    private function members(ReflectionClass $class, array $ancestors): array
    {
        $properties = $required = [];
        foreach ($class->getProperties(ReflectionProperty::IS_PUBLIC) as $property) {
            if ($property->isStatic()) {
                continue;
            }
            $notes = array_filter(['description' => DocComment::summary((string) $property->getDocComment())]);
            $properties[$property->name] = (object) ($this->declared($property->getType(), $ancestors) + $notes);
            // One that was never given a value is left out of the JSON.
            if ($property->isPromoted() || $property->hasDefaultValue()) {
                $required[] = $property->name;
            }
        }
        // With no property to show, an object that can be a string becomes that string.
        $mayBeString = !$required && ($class->isAbstract() || $class->implementsInterface(\Stringable::class));
        return $mayBeString ? [] : ['type' => 'object', 'properties' => (object) $properties, 'required' => $required];
    }
}
