<?php

declare(strict_types=1);

namespace Toolcell;

use ReflectionFunction;

require __DIR__ . '/DocComment.php';
require __DIR__ . '/InputSchema.php';
require __DIR__ . '/ReturnSchema.php';

/** What a tool's code says about itself. */
final class Inspection
{
    public static function of(EntryPoint $entry, ?string $wholeInput): object
    {
        $function = new ReflectionFunction($entry->function);
        $returnsText = $entry->isToolClass || ($entry->takesText && $wholeInput === null);
        return (object) array_filter([
            'description' => self::description($function),
            'input_schema' => self::schema($entry, $function->getParameters(), $wholeInput),
            'whole_input' => $wholeInput,
            'return_schema_json' => ReturnSchema::of($function, $returnsText),
        ]);
    }

    private static function description(ReflectionFunction $function): string
    {
        $own = DocComment::summary((string) $function->getDocComment());
        if (!$tool = $function->getClosureThis()) {
            return $own;
        }
        $declared = (fn () => $this->description ?? null)->call($tool);
        return (is_string($declared) ? $declared : '')
            ?: DocComment::summary((string) (new \ReflectionObject($tool))->getDocComment())
            ?: $own;
    }

    /** The same choices as `EntryPoint` makes for a call. */
    private static function schema(EntryPoint $entry, array $parameters, ?string $wholeInput): ?array
    {
        return match (true) {
            $wholeInput !== null => InputSchema::ofParameters($parameters),
            $entry->takesText => null,
            $entry->inputClass !== null => InputSchema::ofClass($entry->inputClass),
            default => $parameters ? InputSchema::ofParameter($parameters[0]) : null,
        };
    }
}
