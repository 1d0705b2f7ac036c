<?php

declare(strict_types=1);

namespace Toolcell;

/** One call, or one step of a session, as the child receives it. */
final class Request
{
    public readonly string $mode;
    public readonly bool $script;
    public readonly string $source;
    /** @var list<array{string, string}> each name with its `input_as` */
    public readonly array $entries;
    /** When the entry point gets the input's fields by name: "always", "never" or "inferred". */
    public readonly string $byName;
    public readonly bool $mentionsJson;
    /** The name of the tool's setup function, if it has one. */
    public readonly ?string $setup;
    /** Whether this script, which prints nothing, runs as a session's step to give its last value. */
    public readonly bool $runsAsStep;
    /** The id of the one process that may end the call. */
    private static int $leavesEarly = 0;
    private bool $answered = false;

    private function __construct(array $fields, private string $input, private readonly int $child)
    {
        $this->mode = $fields['mode'];
        $this->script = $this->mode === 'script';
        $this->source = $fields['source'];
        $this->runsAsStep = isset($fields['last_value'])
            && !preg_match('/echo|print|var_|write|put|argv|__FILE__|__DIR__|\?>|<\?=/i', file_get_contents($this->source));
        $this->entries = $fields['entries'];
        $this->byName = $fields['by_name'];
        $this->mentionsJson = $fields['mentions_json'];
        $this->setup = $fields['setup'] ?? null;
        WarmParent::setVariables($fields['env'] ?? []);
    }

    /** Tell the supervisor that this child is ready, and wait for its call. */
    public static function await(): self
    {
        $pid = getmypid();
        Libc::write(WarmParent::CHANNEL, "ready $pid\n");
        $request = self::receive($pid);
        self::$leavesEarly = $request->mode === 'session' ? 0 : $pid;
        return $request;
    }

    public static function sample(string $source): self
    {
        $fields = json_decode('{"mode": "tool", "entries": [], "by_name": "never", "mentions_json": false}', true);
        return new self($fields + ['source' => $source], '{"a": [1, "b", {}]}', 0);
    }

    /** Exits. With code 0, the call's reply need not wait for the kernel to free this process. */
    public static function leave(int $code): void
    {
        if ($code === 0 && self::$leavesEarly === getmypid()) {
            Libc::write(WarmParent::CHANNEL, "done\n");
            usleep(100_000); // The supervisor kills us now, unless the reply was malformed.
        }
        Libc::$c->_exit($code);
    }

    /** Waits for a session's next step. A process that this step forked ends here. */
    public function next(): self
    {
        return $this->child === getmypid() && !$this->script ? self::receive($this->child) : Libc::$c->_exit(0);
    }

    /** Returns the input's JSON text and drops our reference, so that it can be freed early. */
    public function takeInput(): string
    {
        [$input, $this->input] = [$this->input, ''];
        return $input;
    }

    public function reply(string $kind, string $body = ''): void
    {
        // A process that the tool forked also reaches this code, and so does a second error.
        // Neither may reply.
        if (!$this->answered && $this->child === getmypid()) {
            $this->answered = true;
            Libc::write(WarmParent::CHANNEL, "$kind " . strlen($body) . "\n$body");
        }
    }

    public function fail(Failure $failure, string $kind = 'error'): void
    {
        $this->reply($kind, json_encode($failure, JSON_INVALID_UTF8_SUBSTITUTE));
    }

    private static function receive(int $child): self
    {
        $received = '';
        while (!str_contains($received, "\n")) {
            $received .= self::read();
        }
        [$header, $input] = explode("\n", $received, 2);
        $fields = json_decode($header, true, flags: JSON_THROW_ON_ERROR);
        while (strlen($input) < $fields['input_size']) {
            $input .= self::read();
        }
        return new self($fields, $input, $child);
    }

    private static function read(): string
    {
        $bytes = Libc::read(WarmParent::CHANNEL);
        return $bytes !== '' ? $bytes : Libc::$c->_exit(0);
    }
}
