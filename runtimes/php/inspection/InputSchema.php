<?php

declare(strict_types=1);

namespace Toolcell;

use ReflectionClass;
use ReflectionParameter;
use ReflectionProperty;

/** The JSON Schema of what `Binder` accepts. */
final class InputSchema
{
    public const BUILT_IN = [
        'int' => ['type' => 'integer'],
        'float' => ['type' => 'number'],
        'string' => ['type' => 'string'],
        'bool' => ['type' => 'boolean'],
        'true' => ['type' => 'boolean', 'enum' => [true]],
        'false' => ['type' => 'boolean', 'enum' => [false]],
        'array' => ['type' => ['array', 'object']],
        'iterable' => ['type' => ['array', 'object']],
        'object' => ['type' => 'object'],
        'stdClass' => ['type' => 'object'],
        'mixed' => [],
    ];
    private const DATE = ['type' => 'string', 'description' => 'A date or a time, such as 2030-01-31T12:00:00Z'];
    /** The arguments of `#[Field]` that go into the schema. */
    private const KEYWORDS = [
        'title', 'description', 'examples', 'format', 'pattern', 'minLength', 'maxLength', 'minimum', 'maximum',
        'exclusiveMinimum', 'exclusiveMaximum', 'multipleOf', 'minItems', 'maxItems', 'uniqueItems',
    ];

    /** @var array<string, bool> the classes being described, and whether each turned up within itself */
    private array $open = [];
    /** @var array<string, array> the classes that did */
    private array $definitions = [];

    public static function ofClass(string $class): array
    {
        $builder = new self();
        return $builder->document($builder->type($class));
    }

    /** @param list<ReflectionParameter> $parameters */
    public static function ofParameters(array $parameters): array
    {
        $builder = new self();
        return $builder->document($builder->object($parameters));
    }

    /** Null unless the parameter takes an input class. */
    public static function ofParameter(ReflectionParameter $parameter): ?array
    {
        $names = $parameter->hasType() ? array_diff(Slot::typeNames($parameter), ['null']) : [];
        if (count($names) !== 1 || !self::isInputClass($class = reset($names))) {
            return null;
        }
        $schema = self::ofClass($class);
        return $parameter->isOptional() || $parameter->allowsNull() ? self::orNull($schema) : $schema;
    }

    private static function isInputClass(string $name): bool
    {
        return !isset(self::BUILT_IN[$name]) && class_exists($name) && !enum_exists($name)
            && !is_a($name, \DateTimeInterface::class, true);
    }

    /** The top is written out even if it is a definition: models' APIs want its `type`. */
    private function document(array $schema): array
    {
        $schema = isset($schema['$ref']) ? $this->definitions[basename($schema['$ref'])] : $schema;
        return $schema + array_filter(['$defs' => $this->definitions]);
    }

    private function type(string $name): array
    {
        return self::BUILT_IN[$name] ?? match (true) {
            self::isInputClass($name) => $this->instance(new ReflectionClass($name)),
            enum_exists($name) => [
                'type' => is_int($name::cases()[0]->value ?? null) ? 'integer' : 'string',
                'enum' => Binder::choices($name),
            ],
            is_a($name, \DateTimeInterface::class, true) => self::DATE,
            default => [], // No input fits, and Binder gives the clearer error.
        };
    }

    private function instance(ReflectionClass $class): array
    {
        $name = preg_replace('/\W/', '.', $class->name);
        $reference = ['$ref' => "#/\$defs/$name"];
        if (isset($this->open[$name])) {
            $this->open[$name] = true;
        } elseif (!isset($this->definitions[$name])) {
            $this->open[$name] = false;
            $schema = $this->members($class);
            $recursive = $this->open[$name];
            unset($this->open[$name]);
            if (!$recursive) {
                return $schema;
            }
            $this->definitions[$name] = $schema;
        }
        return $reference;
    }

    private function members(ReflectionClass $class): array
    {
        $constructor = $class->getConstructor();
        $parameters = $constructor?->getParameters() ?? [];
        $presets = $constructor && self::maySetProperties($constructor);
        $properties = array_filter(
            $class->getProperties(),
            fn ($property) => Slot::isOpen($property)
                && !in_array($property->name, array_column($parameters, 'name'))
                && !($presets && $property->isReadOnly() && !$property->getAttributes()),
        );
        return $this->object([...$parameters, ...$properties], $presets);
    }

    /** Whether the class may set properties itself. Only running it would show which. */
    private static function maySetProperties(\ReflectionMethod $constructor): bool
    {
        $lines = is_file((string) $constructor->getFileName()) ? file($constructor->getFileName()) : null;
        $first = $constructor->getStartLine() - 1;
        return !$lines || preg_match(
            '/\$this\b|parent::/',
            implode(array_slice($lines, $first, $constructor->getEndLine() - $first)),
        );
    }

    /** @param list<ReflectionParameter|ReflectionProperty> $slots */
    private function object(array $slots, bool $presets = false): array
    {
        $properties = $required = [];
        foreach ($slots as $slot) {
            $isParameter = $slot instanceof ReflectionParameter;
            if ($isParameter && $slot->isVariadic()) {
                continue;
            }
            $optional = $slot->getType()?->allowsNull()
                || ($isParameter ? $slot->isOptional() : $presets || $slot->hasDefaultValue());
            // Binder takes null for a field that may be left out.
            $schema = $optional ? self::orNull($this->value($slot)) : $this->value($slot);
            $properties[$slot->name] = (object) [...$schema, ...self::notes($slot), ...self::default($slot)];
            if (!$optional) {
                $required[] = $slot->name;
            }
        }
        return ['type' => 'object', 'properties' => (object) $properties] + array_filter(compact('required'));
    }

    private function value(ReflectionParameter|ReflectionProperty $slot): array
    {
        $choices = array_map(
            fn ($name) => $name === 'array' ? $this->collection($slot) : $this->type($name),
            $slot->hasType() ? array_values(array_diff(Slot::typeNames($slot), ['null'])) : [],
        );
        if (!$choices || in_array([], $choices, true)) {
            return [];
        }
        return count($choices) === 1 ? $choices[0] : ['anyOf' => $choices];
    }

    private function collection(ReflectionParameter|ReflectionProperty $slot): array
    {
        if (!$collection = Slot::collection($slot)) {
            return self::BUILT_IN['array'];
        }
        $class = Slot::itemClass($slot);
        $item = (object) ($class ? $this->type($class) : self::BUILT_IN[$collection['item']] ?? []);
        return $collection['map']
            ? ['type' => 'object', 'additionalProperties' => $item]
            : ['type' => 'array', 'items' => $item];
    }

    private static function orNull(array $schema): array
    {
        if (!isset($schema['type'])) {
            return $schema ? ['anyOf' => [...$schema['anyOf'] ?? [$schema], ['type' => 'null']]] : [];
        }
        if (isset($schema['enum'])) {
            $schema['enum'][] = null;
        }
        return [...$schema, 'type' => [...(array) $schema['type'], 'null']];
    }

    private static function notes(ReflectionParameter|ReflectionProperty $slot): array
    {
        $notes = array_filter([
            'description' => DocComment::summary(Slot::ownComment($slot))
                ?: DocComment::parameter(Slot::outerComment($slot), $slot->name),
        ]);
        foreach ($slot->getAttributes() as $attribute) {
            // By name, because a source may bring its own `Field`.
            if (str_ends_with("\\{$attribute->getName()}", '\Field')) {
                foreach ($attribute->getArguments() as $key => $value) {
                    $key = ['title', 'description'][$key] ?? $key;
                    if ($value !== null && in_array($key, self::KEYWORDS, true)) {
                        $notes[$key] = $value;
                    }
                }
            }
        }
        return $notes;
    }

    private static function default(ReflectionParameter|ReflectionProperty $slot): array
    {
        $known = $slot instanceof ReflectionProperty || ($slot->isOptional() && $slot->isDefaultValueAvailable());
        $value = $known ? $slot->getDefaultValue() : null;
        if ($value === [] && (Slot::collection($slot)['map'] ?? false)) {
            return ['default' => new \stdClass()];
        }
        // A default that is an object, such as `new DateTime`, may differ in each call.
        return is_scalar($value) || is_array($value) || $value instanceof \UnitEnum ? ['default' => $value] : [];
    }
}
