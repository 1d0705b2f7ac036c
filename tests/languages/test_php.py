"""What the conformance table cannot ask of PHP's network, secrets, sessions, calls and schemas."""

import shutil
import socket
import uuid

import pytest
from servers import ROOT
from web_origin import web_origin


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    with web_origin() as plain, web_origin(tmp_path_factory.mktemp("tls")) as secure:
        yield plain, secure


@pytest.fixture(scope="module")
def dead_host():
    """A port that is ours, where nothing listens."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture(scope="module")
def client(start_server, sites, dead_host, tmp_path_factory):
    tools = tmp_path_factory.mktemp("tools")
    example = shutil.copytree(ROOT / "examples/tools/check_website", tools / "check_website")
    (example / "tool.toml").write_text(f'network = ["{sites[0].host}", "{dead_host}"]')
    hosts = [sites[0].host, sites[1].host, f"localhost:{sites[1].server_port}"]
    flags = [f"--tools={tools}", f"--allow-network={','.join(hosts)}"]
    with start_server(*flags, "--allow-secrets=API_KEY", env={"API_KEY": "sesame"}) as server:
        yield server.client


def value(result):
    assert result.ok, result
    return result.value


# The network and secrets


def test_curl_and_streams_use_the_proxy_with_and_without_tls(client, sites):
    source = """
        function main(array $urls) {
            stream_context_set_default(['ssl' => ['cafile' => 'ca.pem']]);
            foreach ($urls as $url) {
                $curl = curl_init($url);
                curl_setopt($curl, CURLOPT_CAINFO, 'ca.pem');
                curl_setopt($curl, CURLOPT_FOLLOWLOCATION, true);
                curl_setopt($curl, CURLOPT_RETURNTRANSFER, true);
                yield json_decode(curl_exec($curl))->path;
                yield json_decode(file_get_contents($url))->path;
            }
        }
    """
    plain, secure = sites
    urls = [f"{site.url}/a?b" for site in (plain, secure, plain)]
    urls += [f"{plain.url}/?to={secure.url}/a?b", f"{secure.url}/?to={plain.url}/a?b"]
    options = {"network": [plain.host, secure.host], "files": secure.files}
    assert value(client.execute("php", source, urls, **options)) == ["/a?b"] * 2 * len(urls)


POSTS = """
    function main(string $url) {
        global $http_response_header;
        $headers = ['Authorization: me', 'Content-Type: text/plain'];
        $http = ['method' => 'POST', 'header' => $headers, 'content' => 'hi'];
        $context = stream_context_create(['http' => $http, 'ssl' => ['cafile' => 'ca.pem']]);
        $page = json_decode(file_get_contents($url, false, $context));
        $seen = $page ? [$page->method, $page->path, hex2bin($page->body)] : [];
        $status = (int) substr($http_response_header[0], 9);
        return [$status, ...$seen, @$page->headers->authorization];
    }
"""


@pytest.mark.parametrize(
    ("path", "seen"),
    [
        ("/a", [200, "POST", "/a", "hi", "me"]),
        ("/a/b?to=c", [302, "GET", "/a/c", "", "me"]),
        ("/a/b?to=/c&status=307", [307, "POST", "/c", "hi", "me"]),
        ("/?to={other}/c", [302, "GET", "/c", "", None]),
        ("/?to=file:///scratch/work/ca.pem", [302, None]),
        ("/?status=404", [404, None]),
    ],
)
def test_a_stream_context_of_the_tools_own_uses_the_proxy(client, sites, path, seen):
    plain, secure = sites
    url = secure.url + path.format(other=plain.url)
    options = {"network": [plain.host, secure.host], "files": secure.files}
    result = client.execute("php", POSTS, url, **options)
    assert value(result) == seen
    assert ("cannot open" in result.stderr) == (len(seen) == 2)


def test_each_certificate_is_checked_against_its_own_host(client, sites):
    source = """
        function main(array $urls) {
            stream_context_set_default(['ssl' => ['cafile' => 'ca.pem']]);
            return array_map(fn ($url) => (bool) file_get_contents($url), $urls);
        }
    """
    secure = sites[1]
    misnamed = secure.host.replace("127.0.0.1", "localhost")
    urls = [secure.url, f"https://{misnamed}", secure.url]
    result = client.execute(
        "php", source, urls, network=[secure.host, misnamed], files=secure.files
    )
    assert value(result) == [True, False, True]
    assert "did not match" in result.stderr


def test_get_headers_says_what_to_use(client, sites):
    source = "function main($url) { return get_headers($url); }"
    error = client.execute("php", source, sites[0].url, network=[sites[0].host]).error
    assert (error.line, error.message.endswith("Use curl.")) == (1, True)


def test_a_secret_is_there_as_the_source_loads_and_for_programs(client):
    source = """
        $seen = [getenv('API_KEY'), @$_ENV['API_KEY'], @$_SERVER['API_KEY'], exec('echo $API_KEY')];
        function main() { return array_map(fn ($text) => strrev("$text"), $GLOBALS['seen']); }
    """
    assert value(client.execute("php", source, secrets=["API_KEY"])) == ["emases"] * 4
    assert value(client.execute("php", source)) == [""] * 4


def test_a_plain_call_loads_nothing_for_the_network_sessions_or_schemas(client):
    source = """
        function main() { return preg_grep('~Http|session|inspection~', get_included_files()); }
    """
    assert value(client.execute("php", source)) == []


# The example


def test_check_website_follows_redirects(client, sites):
    url = sites[0].url
    report = value(client.call("check_website", {"url": f"{url}/?to={url}/home"}))
    assert report.pop("response_time_ms") > 0
    assert report == {"status_code": 200, "online": True, "final_url": f"{url}/home", "error": None}


@pytest.mark.parametrize("status", [403, 502])
def test_check_website_reports_a_sites_own_refusal(client, sites, status):
    report = value(client.call("check_website", {"url": f"{sites[0].url}/?status={status}"}))
    assert (report["status_code"], report["online"], report["error"]) == (status, False, None)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_check_website_tells_a_dead_site_from_a_denied_one(client, sites, dead_host, scheme):
    report = value(client.call("check_website", {"url": f"{scheme}://{dead_host}"}))
    assert (report["status_code"], report["online"]) == (None, False)
    assert "refused" in report["error"]
    denied = client.call("check_website", {"url": f"{scheme}://{sites[1].host}"})
    assert denied.status == "error"
    assert sites[1].host in denied.error.message


def test_check_website_describes_itself(client):
    tool = client.get_tool("check_website")
    assert tool.description.startswith("Check whether a website is online")
    assert tool.input_schema["required"] == ["url"]
    assert tool.input_schema["properties"]["url"]["title"] == "URL"
    assert client.call("check_website", {"url": "localhost"}).status == "invalid_input"


# Other tools


def test_values_cross_to_a_tool_as_results_and_inputs_do(client):
    source = """
        enum Size: string { case Large = 'l'; }
        function main() {
            $answer = call_tool('relay', ['size' => Size::Large, 'x' => 2.0, 'o' => new stdClass]);
            return [$answer, is_float($answer['x']), $answer['o'] === [], call_tool('relay')];
        }
    """
    result = client.execute("php", source, tools={"relay": lambda given: given})
    assert value(result) == [{"size": "l", "x": 2, "o": {}}, True, True, None]


@pytest.mark.parametrize("heading", ["", "namespace App;"])
def test_a_tool_error_has_a_status(client, heading):
    source = """
        function main() {
            $calls = [['fails', 1], ['huge', 1], ['other', 1], ["a 1\\nb", 1], ['fails', STDIN]];
            foreach ($calls as $call) {
                try {
                    call_tool(...$call);
                } catch (ToolError $error) {
                    yield $error->status;
                }
            }
        }
    """
    tools = {"fails": lambda _: 1 / 0, "huge": lambda _: 10**30}
    statuses = value(client.execute("php", heading + source, tools=tools))
    assert statuses == ["error", "error", "permission_denied", "not_found", "invalid_input"]


def test_a_tool_may_have_its_own_tool_error(client):
    source = "class ToolError extends Exception {}\nfunction main() { call_tool('other'); }"
    error = client.execute("php", source).error
    assert (error.type, error.line) == ("ToolError", 2)
    assert "`tools`" in error.message


# Sessions


@pytest.fixture
def session(client):
    with client.session("php") as session:
        yield session


def test_the_value_of_a_step(session):
    steps = {
        "$x = 6;": None,
        "1": 1,
        '<?php "($x)"; // a comment': "(6)",
        "if ($x) { $x++; } [$x]": [7],
        "if ($x) 1; else 2;": None,
        "foreach ([1] as $n): $n; endforeach;": None,
        "match ($x) { 7 => 3 } + 1 ?>": 4,
        "print 'a'": None,
        "return 1;": 1,
        "Sum: <?= $x ?>": None,
        "// nothing": None,
        "STDIN": "Resource id #1",
        "$numbers = (function () { yield 5; })(); $numbers": "Generator",
        "$numbers->current()": 5,
    }
    assert {code: value(session.run(code)) for code in steps} == steps


@pytest.mark.parametrize("heading", ["", "namespace App;", "declare(strict_types=1);"])
def test_a_function_can_be_declared_again(session, heading):
    first = "function size($a) { return 1; } function outer() { return size(5); } outer()"
    second = "function size(int $a, $by = 2) { return $a * $by; }"
    assert value(session.run(heading + first)) == 1
    assert value(session.run(heading + second)) is None
    assert value(session.run(heading + "[outer(), size(by: 3, a: 1)]")) == [10, 3]
    error = session.run(heading + "\n\nsize([]);").error
    assert (error.type, error.line) == ("TypeError", 3)
    assert error.message.endswith("size(): Argument #1 ($a) must be of type int, array given")


def test_a_class_or_a_function_with_references_can_only_be_repeated(session):
    code = "final class Box { public $n = 1; }\nfunction grow(&$n) { $n++; }\n"
    assert value(session.run(code + "$box = new Box;")) is None
    assert value(session.run(code + "grow($box->n); [$box, __LINE__]")) == [{"n": 2}, 3]
    for changed in ("class Box {}", "function grow(&$n) {}"):
        assert "another name" in session.run(changed).error.message
    assert value(session.run("$box instanceof Box")) is True


@pytest.mark.parametrize(
    "mistake",
    [
        "1 +* 2;",
        "break;",
        "function strlen() {}",
        "class Bag implements Countable {}",
        "class Bag { use Absent; }",
        "trigger_error('boom', E_USER_ERROR);",
    ],
)
def test_what_would_end_php_keeps_the_state(session, mistake):
    session.run("$kept = 1;")
    result = session.run(f"\n{mistake}")
    assert (result.status, result.error.line, result.session_ended) == ("error", 2, False)
    assert value(session.run("class Bag {} $kept")) == 1


def test_a_step_runs_once_and_may_load_what_its_classes_need(session):
    files = {"named.php": "<?php trait Named { public $name = 'a'; }"}
    code = """
        file_put_contents('runs', '.', FILE_APPEND);
        require 'named.php';
        class Thing { use Named; }
        [new Thing, file_get_contents('runs')]
    """
    assert value(session.run(code, files=files)) == [{"name": "a"}, "."]


def test_a_fatal_error_as_the_step_runs_ends_the_session(session):
    result = session.run("eval('function strlen() {}');")
    assert (result.status, result.session_ended) == ("error", True)
    assert "Cannot redeclare" in result.stderr


def test_imports_last(session):
    session.run("use App\\{Box, Bag as Sack}; use function strrev as flip;")
    names = session.run("[Box::class, Sack::class, flip('ab')]")
    assert value(names) == ["App\\Box", "App\\Bag", "ba"]
    assert value(session.run("use Other\\Box; Box::class")) == "Other\\Box"
    assert value(session.run("class Sack {} [Sack::class, Box::class]")) == ["Sack", "Other\\Box"]


def test_a_step_flushes_its_output_and_sees_new_files(session):
    result = session.run("ob_start(); echo 'held'; filesize('in')", files={"in": "a"})
    assert (result.stdout, result.value) == ("held", 1)
    assert value(session.run("filesize('in')", files={"in": "abc"})) == 3


# Schemas

ORDER = """
    enum Size: int { case Small = 1; case Large = 2; }
    class Item {
        /** How many. */
        public int $count = 1;
        public Size $size;
        public ?Item $gift;
        private $hidden;
    }
    class Order {
        /**
         * @param list<Item> $items What to send
         * @param array<string, Item> $spares
         */
        public function __construct(
            public array $items,
            #[Field('Code', 'Whose it is', maxLength: 3, unknown: 1)] public int|string $code,
            public ?DateTimeImmutable $due,
            public Size $box = Size::Small,
            public array $spares = [],
            public array $notes = [],
        ) {}
    }
    /**
     * Sends an order.
     *
     * @return Order
     */
    function main(Order $order) { return $order; }
"""


def register(client, source, **options):
    name = f"tool_{uuid.uuid4().hex}"
    client.register_tool(name, "php", source, **options)
    return client.get_tool(name)


def test_the_schema_of_an_input_class(client):
    tool = register(client, ORDER)
    fields, item = tool.input_schema["properties"], {"$ref": "#/$defs/Item"}
    assert tool.description == "Sends an order."
    assert tool.input_schema["required"] == ["items", "code"]
    assert fields["items"] == {"type": "array", "items": item, "description": "What to send"}
    assert fields["box"] == {"type": ["integer", "null"], "enum": [1, 2, None], "default": 1}
    assert fields["code"] == {
        "anyOf": [{"type": "string"}, {"type": "integer"}],
        "title": "Code",
        "description": "Whose it is",
        "maxLength": 3,
    }
    assert tool.input_schema["$defs"]["Item"] == {
        "type": "object",
        "required": ["size"],
        "properties": {
            "count": {"type": ["integer", "null"], "description": "How many.", "default": 1},
            "size": {"type": "integer", "enum": [1, 2]},
            "gift": {"anyOf": [item, {"type": "null"}]},
        },
    }


@pytest.mark.full
@pytest.mark.hosts("native")
def test_the_schema_and_the_binder_agree(client):
    name, verdicts = register(client, ORDER).name, []
    item = {"size": 1, "gift": {"size": 2, "count": None}}
    for field in ("items", "code", "due", "box", "spares", "notes", "unknown"):
        for given in (None, 2, 1.5, True, [item], [{}], {"a": item}, {"a": {"size": 3}}):
            # The doc comment chooses between a list and an object, which Binder does not ask.
            if (field, type(given)) not in (("items", dict), ("spares", list)):
                order = {"items": [], "code": "a", field: given}
                checked, bound = client.call(name, order), client.execute("php", ORDER, order)
                assert (checked.status, checked.value) == (bound.status, bound.value), order
                assert checked.ok or "schema" in checked.error.message, order
                verdicts.append(checked.ok)
    assert set(verdicts) == {True, False}


@pytest.mark.parametrize(
    ("source", "fields", "required"),
    [
        ("function main(int $a, $b, ?int $c, $d = 1, ...$rest) {}", "abcd", ["a", "b"]),
        ("class In { public self $a; public $b; } function main(In $in) {}", "ab", ["a"]),
        ("class In {} function main(?In $in) {}", "", None),
        (
            """class In {
                public readonly int $twice;
                public int $b;
                function __construct(int $a) { $this->twice = $this->b = 2 * $a; }
            }
            class Tool extends PhpTool { public $inputSchema = 'In'; function execute($in) {} }""",
            "ab",
            ["a"],
        ),
    ],
)
def test_the_fields_of_a_schema(client, source, fields, required):
    schema = register(client, source).input_schema
    assert (sorted(schema["properties"]), schema.get("required")) == (list(fields), required)


@pytest.mark.parametrize("parameter", ["", "$in", "array $in", "object $in"])
def test_other_parameters_give_no_schema(client, parameter):
    tool = register(client, f"function main({parameter}) {{ exit(1); }}")
    assert (tool.input_schema, tool.description) == (None, "")


def test_a_tool_class_is_described_by_its_doc_comment(client):
    source = "/** Says hi. */ class Tool extends PhpTool { function execute($in) {} }"
    assert register(client, source).description == "Says hi."
