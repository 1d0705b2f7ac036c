<?php

declare(strict_types=1);

namespace Toolcell;

use PhpToken;

/** A step's source, rewritten to follow the earlier steps and return its value. No line moves. */
final class Step
{
    /** Whether a 1 that the file returns is a value, and not just how `require` says that it ran. */
    public bool $hasValue = false;

    /** @var ?list<PhpToken> */
    private readonly ?array $tokens;
    /** @var list<Statement> all but `declare(...);` and `namespace` */
    private array $body = [];

    /** `$imports` and `$declarations` become those that later steps inherit, if this one compiles. */
    public function __construct(
        private readonly string $source,
        public Imports $imports,
        public readonly Declarations $declarations,
    ) {
        // The last semicolon is optional.
        $this->tokens = self::parse($source) ?? self::parse("$source\n;");
        $statements = Statement::split($this->tokens ?? []);
        $this->body = array_values(array_filter($statements, fn ($statement) => !$statement->isHeading()));
        if (!$this->body) {
            return;
        }
        Stop::rewrite($this->tokens);
        $namespaced = array_filter($statements, fn ($statement) => $statement->startsWith(T_NAMESPACE));
        $inherited = $namespaced ? '' : $this->carryImports();
        $this->rewriteDeclarations($statements);
        $this->returnValue(end($this->body));
        $this->body[0]->prepend($inherited);
    }

    /** Source that does not parse is left for `require` to report. */
    public function code(): string
    {
        return $this->tokens === null ? $this->source : implode($this->tokens);
    }

    /** All of the code, for PHP to compile, with jumps past everything but its class declarations. */
    public function trialCode(): ?string
    {
        if (!$this->body) {
            return null;
        }
        $texts = array_column($this->tokens, 'text');
        $jump = 'return;';
        foreach (array_reverse($this->body) as $number => $statement) {
            if ($statement->className()) {
                $statement->prepend("__class$number:");
                $statement->append($jump);
                $jump = "goto __class$number;";
            }
        }
        $this->body[0]->prepend($jump);
        $code = $this->code();
        foreach ($this->tokens as $index => $token) {
            $token->text = $texts[$index];
        }
        return $code;
    }

    /** Returns the earlier imports that this step leaves in force. */
    private function carryImports(): string
    {
        foreach ($this->body as $statement) {
            $this->imports = $this->imports->without($statement);
        }
        $inherited = $this->imports->text();
        foreach ($this->body as $statement) {
            if ($statement->startsWith(T_USE)) {
                $this->imports = $this->imports->with($statement);
            }
        }
        return $inherited;
    }

    /** @param list<Statement> $statements */
    private function rewriteDeclarations(array $statements): void
    {
        $namespace = '';
        $strict = stripos($statements[0]->text(), 'declare ( strict_types = 1') === 0;
        foreach ($statements as $statement) {
            if ($statement->startsWith(T_NAMESPACE)) {
                $namespace = count($statement->tokens) > 2 ? "{$statement->tokens[1]}\\" : '';
            } elseif ($statement->functionName() || $statement->className()) {
                $this->declarations->rewrite($statement, $namespace, $strict);
            }
        }
    }

    /** PHP's parser decides whether the statement is an expression. */
    private function returnValue(Statement $last): void
    {
        if ($last->startsWith(T_RETURN)) {
            $this->hasValue = true;
        } elseif (!($last->assigns() || $last->functionName() || $last->className())) {
            $text = $last->tokens[0]->text;
            $last->prepend('return ');
            if ($last->startsWith(T_OPEN_TAG_WITH_ECHO) || self::parse($this->code()) === null) {
                $last->tokens[0]->text = $text;
            } else {
                $this->hasValue = !$last->startsWith(T_PRINT, T_REQUIRE, T_REQUIRE_ONCE, T_INCLUDE, T_INCLUDE_ONCE);
            }
        }
    }

    /** @return ?list<PhpToken> */
    private static function parse(string $code): ?array
    {
        try {
            return @PhpToken::tokenize($code, TOKEN_PARSE);
        } catch (\CompileError) {
            return null;
        }
    }
}
