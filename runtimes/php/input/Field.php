<?php

declare(strict_types=1);

namespace Toolcell;

/** Describes one property of a tool's input class. */
#[\Attribute(\Attribute::TARGET_PROPERTY | \Attribute::TARGET_PARAMETER)]
final class Field
{
    /** @var array<string, mixed> any other named arguments */
    public readonly array $extra;

    public function __construct(
        public readonly ?string $title = null,
        public readonly ?string $description = null,
        mixed ...$extra,
    ) {
        $this->extra = $extra;
    }
}
