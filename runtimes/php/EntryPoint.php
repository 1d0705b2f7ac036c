<?php

declare(strict_types=1);

namespace Toolcell;

use ReflectionClass;
use ReflectionFunction;

/** The function or `PhpTool` to call, and how it takes its input. */
final class EntryPoint
{
    private function __construct(
        public readonly \Closure $function,
        public readonly bool $isToolClass,
        public readonly bool $takesText,
        public readonly ?string $inputClass = null,
    ) {
    }

    public static function find(Request $request): self
    {
        foreach ($request->entries as [$name, $inputAs]) {
            if ($function = self::findFunction($name, $request->source)) {
                return new self($function, false, $inputAs === 'text');
            }
        }
        if ($class = self::findClass($request)) {
            return self::ofClass($class, takesText: $request->entries[0][1] === 'text');
        }
        $wanted = array_map(fn (array $entry) => "$entry[0](\$input)", $request->entries);
        throw new EntryPointError(
            'no entry point: define ' . implode(' or ', $wanted)
            . ' or a class that extends PhpTool, or run the source as a script'
        );
    }

    /** Runs the tool's setup. If that is a method, the entry point belongs to the same object. */
    public static function afterSetup(Request $request): self
    {
        $entry = self::findFunction($request->setup, $request->source) ? null : self::find($request);
        self::findSetup($request, $entry)();
        return $entry ?? self::find($request);
    }

    public static function findSetup(Request $request, ?self $entry): \Closure
    {
        if ($function = self::findFunction($request->setup, $request->source)) {
            return $function;
        }
        $tool = (new ReflectionFunction($entry->function))->getClosureThis();
        return $tool && method_exists($tool, $request->setup)
            ? (new \ReflectionMethod($tool, $request->setup))->getClosure($tool)
            : throw new EntryPointError("no setup function: define $request->setup(), or remove `setup`");
    }

    /** Which inputs are not given by name: "none", "not_object", "any", or null for all. */
    public function wholeInput(Request $request): ?string
    {
        $parameters = (new ReflectionFunction($this->function))->getParameters();
        $inferred = $request->byName === 'inferred';
        return match (true) {
            !$parameters || $this->inputClass !== null => null,
            $request->byName === 'always' => 'none',
            isset($parameters[1]) && !$parameters[1]->isOptional() => $inferred || !$this->takesText ? 'none' : null,
            !$inferred || $parameters[0]->isVariadic() || !Binder::refusesObjects($parameters[0]) => null,
            $this->takesText && in_array('string', Slot::typeNames($parameters[0]))
                => $request->mentionsJson ? null : 'any',
            default => 'not_object',
        };
    }

    /** The arguments by name, or null if the function takes this input whole. */
    public function namedArguments(Request $request, string $json): ?array
    {
        if (!$wholeInput = $this->wholeInput($request)) {
            return null;
        }
        $parameters = (new ReflectionFunction($this->function))->getParameters();
        [$first, $input] = [$parameters[0], JsonValues::decode($json)];
        $isObject = is_array($input) && ListLikeObjects::isObject($input);
        // Where PHP could not pass the object whole, an error names the field that is missing.
        $fitsWhole = $this->takesText || in_array('array', $first->hasType() ? Slot::typeNames($first) : []);
        $byName = $wholeInput === 'none'
            || ($first->isOptional() && ($isObject || $input === null))
            || ($isObject && (array_key_exists($first->name, $input) || !$fitsWhole));
        return $byName ? Binder::namedArguments($parameters, $input) : null;
    }

    public function wholeArguments(string $json): array
    {
        $parameters = (new ReflectionFunction($this->function))->getParameters();
        return match (true) {
            $this->takesText => [$json],
            $this->inputClass !== null => [
                Binder::instance($this->inputClass, JsonValues::decode($json) ?? [], ''),
            ],
            default => Binder::arguments($parameters, JsonValues::decode($json)),
        };
    }

    private static function findFunction(string $name, string $source): ?\Closure
    {
        // A tool named `date` does not mean PHP's own function, nor one named `call_tool` ours.
        if (function_exists($name) && ($function = new ReflectionFunction($name))->isUserDefined()) {
            return $function->name === 'call_tool' ? null : $function->getClosure();
        }
        foreach (get_defined_functions()['user'] as $candidate) {
            if (str_ends_with($candidate, '\\' . strtolower($name))) {
                $function = new ReflectionFunction($candidate);
                if ($function->getFileName() === $source) {
                    return $function->getClosure();
                }
            }
        }
        return null;
    }

    private static function findClass(Request $request): ?ReflectionClass
    {
        $names = array_map(fn (array $entry) => strtolower($entry[0]), $request->entries);
        $classes = self::toolClasses();
        foreach ($classes as $class) {
            if (array_intersect($names, array_map(strtolower(...), [$class->name, $class->getShortName()]))) {
                return $class;
            }
        }
        if (!array_intersect($names, ['main', 'execute'])) {
            return null;
        }
        $classes = array_filter($classes, fn ($class) => $class->getFileName() === $request->source) ?: $classes;
        if (count($classes) > 1) {
            $found = implode(', ', array_column($classes, 'name'));
            throw new EntryPointError("several classes extend PhpTool ($found): name one as the `entry`");
        }
        return array_pop($classes);
    }

    /** @return list<ReflectionClass> */
    private static function toolClasses(): array
    {
        $classes = [];
        foreach (array_reverse(get_declared_classes()) as $name) {
            if ($name === Packages::$lastClass) {
                break; // Earlier classes are PHP's, the harness's and the packages'.
            }
            $class = new ReflectionClass($name);
            if (!$class->isAbstract() && self::extendsPhpTool($class)) {
                $classes[$class->name] = $class;
            }
        }
        return array_reverse(array_values($classes));
    }

    /** By name, because a source may bring its own copy of the base class. */
    private static function extendsPhpTool(ReflectionClass $class): bool
    {
        $parent = $class->getParentClass();
        return $parent && ($parent->getShortName() === 'PhpTool' || self::extendsPhpTool($parent));
    }

    private static function ofClass(ReflectionClass $class, bool $takesText): self
    {
        if (!$class->hasMethod('execute')) {
            throw new EntryPointError("$class->name has no method execute(object \$input)");
        }
        if ($class->getConstructor()?->getNumberOfRequiredParameters()) {
            throw new EntryPointError("give every parameter of $class->name's constructor a default");
        }
        $tool = $class->newInstance();
        $execute = $class->getMethod('execute')->getClosure($tool);
        return new self($execute, true, $takesText, self::inputClass($class, $tool));
    }

    private static function inputClass(ReflectionClass $class, object $tool): ?string
    {
        $schema = (fn () => $this->inputSchema ?? null)->call($tool);
        if (is_object($schema)) {
            return $schema::class;
        }
        if (!is_string($schema) || $schema === '') {
            return null;
        }
        return Binder::resolveClass($schema, $class)
            ?? throw new EntryPointError("the inputSchema of $class->name, \"$schema\", is not a class");
    }
}
