<?php

declare(strict_types=1);

namespace Toolcell;

use ReflectionClass;
use ReflectionParameter;
use ReflectionProperty;

/** Turns decoded input into the types that a tool declares. A `$path` is a JSON pointer. */
final class Binder
{
    // Never pass these names to an autoloader.
    private const BUILT_IN = ['int', 'float', 'string', 'bool', 'true', 'false', 'array', 'iterable'];

    /**
     * Gives the whole input to the first parameter.
     *
     * @param list<ReflectionParameter> $parameters
     */
    public static function arguments(array $parameters, mixed $input): array
    {
        if (!$parameters) {
            return [];
        }
        [$first] = $parameters;
        if ($input === null && $first->isOptional()) {
            return [];
        }
        if ($input === null && !$first->allowsNull() && !self::isScalar($first->getType())) {
            $input = []; // No input is an input with no fields.
        }
        return [self::bind($first, $input, '')];
    }

    /** @param list<ReflectionParameter> $parameters */
    public static function namedArguments(array $parameters, mixed $input): array
    {
        $named = array_filter($parameters, fn ($parameter) => !$parameter->isVariadic());
        return self::fields($named, self::members($input ?? [], ''), '');
    }

    /** Whether no JSON object satisfies this parameter's type. */
    public static function refusesObjects(ReflectionParameter $parameter): bool
    {
        $takesObjects = fn (string $name) => match ($name) {
            'array' => Slot::collection($parameter)['map'] ?? true,
            'int', 'float', 'string', 'bool', 'true', 'false', 'null' => false,
            'mixed', 'iterable', 'object' => true,
            default => !enum_exists($name) && !is_a($name, \DateTimeInterface::class, true),
        };
        return $parameter->hasType() && !array_filter(Slot::typeNames($parameter), $takesObjects);
    }

    /** @return list<int|string> what stands for each of an enum's cases */
    public static function choices(string $enum): array
    {
        return array_map(fn ($case) => $case->value ?? $case->name, $enum::cases());
    }

    public static function instance(string $class, mixed $value, string $path): object
    {
        if ($class === \stdClass::class) {
            return self::standardObject($value, $path);
        }
        $members = self::members($value, $path);
        $reflection = new ReflectionClass($class);
        $parameters = $reflection->getConstructor()?->getParameters() ?? [];
        $arguments = self::fields($parameters, $members, $path);
        try {
            $object = new $class(...$arguments);
        } catch (\InvalidArgumentException | \DomainException | \ValueError $refusal) {
            throw new InputError($refusal->getMessage(), previous: $refusal);
        }
        $constructed = array_column($parameters, 'name');
        $properties = array_filter(
            $reflection->getProperties(),
            fn ($property) => self::isSettable($property, $object) && !in_array($property->name, $constructed),
        );
        foreach (self::fields($properties, $members, $path, $object) as $name => $field) {
            $reflection->getProperty($name)->setValue($object, $field);
        }
        return $object;
    }

    /** The class that `$name` means where `$context` is declared, as far as that can be told. */
    public static function resolveClass(string $name, ReflectionClass $context): ?string
    {
        $local = $context->getNamespaceName() . "\\$name";
        return class_exists($local) ? $local : (class_exists($name) ? $name : null);
    }

    private static function isSettable(ReflectionProperty $property, object $object): bool
    {
        return Slot::isOpen($property) && !($property->isReadOnly() && $property->isInitialized($object));
    }

    /**
     * @param array<ReflectionParameter|ReflectionProperty> $slots
     * @return array<string, mixed> a value for each slot, except those left to their defaults
     */
    private static function fields(array $slots, array $members, string $path, ?object $owner = null): array
    {
        $fields = [];
        foreach ($slots as $slot) {
            $name = $slot->name;
            $nullable = $slot->getType()?->allowsNull();
            $hasDefault = $owner ? $slot->isInitialized($owner) : $slot->isOptional();
            // Models send null for an optional field that they mean to leave out.
            $given = isset($members[$name])
                || (array_key_exists($name, $members) && !($hasDefault && $nullable === false));
            if ($given) {
                $fields[$name] = self::bind($slot, $members[$name], "$path/$name");
            } elseif (!$hasDefault) {
                $fields[$name] = $nullable ? null : throw new InputError("$path/$name is required");
            }
        }
        return $fields;
    }

    private static function bind(ReflectionParameter|ReflectionProperty $slot, mixed $value, string $path): mixed
    {
        $type = $slot->getType();
        if ($type === null || ($value === null && $type->allowsNull())) {
            return $value;
        }
        $names = Slot::typeNames($slot);
        if (is_array($value) && in_array('array', $names) && $class = Slot::itemClass($slot)) {
            $convert = fn ($item, $key) => self::convert($class, $item, "$path/$key");
            return array_combine(array_keys($value), array_map($convert, $value, array_keys($value)));
        }
        if (in_array(get_debug_type($value), $names)) {
            return $value;
        }
        foreach (array_diff($names, ['null']) as $name) {
            try {
                return self::convert($name, $value, $path);
            } catch (InputError $error) {
                $errors[] = $error;
            }
        }
        throw count($errors ?? []) === 1 ? $errors[0] : self::mismatch($path, (string) $type, $value);
    }

    private static function convert(string $type, mixed $value, string $path): mixed
    {
        return match (true) {
            $type === 'mixed', $type === 'iterable' && is_array($value) => $value,
            $type === 'float' && is_int($value) => (float) $value,
            $type === 'int' && is_float($value) && abs($value) <= 2 ** 53 && floor($value) === $value => (int) $value,
            $type === 'object' => self::standardObject($value, $path),
            in_array($type, self::BUILT_IN) => throw self::mismatch($path, $type, $value),
            enum_exists($type) => self::enumCase($type, $value, $path),
            is_a($type, \DateTimeInterface::class, true) => self::date($type, $value, $path),
            class_exists($type) => self::instance($type, $value, $path),
            default => throw self::mismatch($path, $type, $value),
        };
    }

    private static function enumCase(string $enum, mixed $value, string $path): \UnitEnum
    {
        $choices = self::choices($enum);
        $index = array_search($value, $choices, true);
        if ($index === false) {
            throw self::mismatch($path, 'one of ' . JsonValues::encode($choices), $value);
        }
        return $enum::cases()[$index];
    }

    private static function date(string $class, mixed $value, string $path): \DateTimeInterface
    {
        $date = is_string($value) && $value !== '' ? date_create_immutable($value) : false;
        // PHP only warns about 30 February, and moves it to March.
        if (!$date || (\DateTimeImmutable::getLastErrors()['warning_count'] ?? 0)) {
            throw self::mismatch($path, 'a date such as "2030-01-31"', $value);
        }
        return $class === \DateTimeInterface::class ? $date : $class::createFromInterface($date);
    }

    private static function standardObject(mixed $value, string $path): \stdClass
    {
        return (object) array_map(self::withObjects(...), self::members($value, $path));
    }

    private static function withObjects(mixed $value): mixed
    {
        if (!is_array($value)) {
            return $value;
        }
        $items = array_map(self::withObjects(...), $value);
        return ListLikeObjects::isObject($value) ? (object) $items : $items;
    }

    private static function members(mixed $value, string $path): array
    {
        $isObject = is_array($value) && (!$value || ListLikeObjects::isObject($value));
        return $isObject ? $value : throw self::mismatch($path, 'an object', $value);
    }

    private static function isScalar(\ReflectionType $type): bool
    {
        return !array_diff(explode('|', (string) $type), ['int', 'float', 'string', 'bool']);
    }

    private static function mismatch(string $path, string $wanted, mixed $value): InputError
    {
        $actual = match (true) {
            is_array($value) => ListLikeObjects::isObject($value) ? 'an object' : 'a list',
            is_string($value) && strlen($value) > 60 => 'a long string',
            default => JsonValues::encode($value),
        };
        return new InputError(($path ?: 'the input') . " must be $wanted, not $actual");
    }
}
