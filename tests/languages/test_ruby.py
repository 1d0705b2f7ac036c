"""What the conformance table cannot ask of Ruby's network, secrets, sessions and tool calls."""

import pytest
from web_origin import web_origin


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    with web_origin() as plain, web_origin(tmp_path_factory.mktemp("tls")) as secure:
        yield plain, secure


@pytest.fixture(scope="module")
def client(start_server, sites):
    allowed = f"--allow-network={sites[0].host},{sites[1].host}"
    with start_server(allowed, "--allow-secrets=API_KEY", env={"API_KEY": "sesame-é"}) as server:
        yield server.client


def value(result):
    assert result.ok, result
    return result.value


@pytest.mark.parametrize("tls", [False, True])
def test_ordinary_clients_use_the_proxy(client, sites, tls):
    source = """
        require "net/http"
        require "open-uri"
        OpenSSL::SSL::SSLContext::DEFAULT_CERT_STORE.add_file("ca.pem")
        def main(url)
          [Net::HTTP.get(URI("#{url}/a?b=1")),
           Net::HTTP.post(URI("#{url}/a"), "hi", "Content-Type" => "text/plain").body,
           URI.open("#{url}/?to=#{url}/b", ssl_ca_cert: "ca.pem").read]
            .map { |page| JSON.parse(page).values_at("method", "path", "body") }
        end
    """
    site = sites[tls]
    result = client.execute("ruby", source, site.url, network=[site.host], files=sites[1].files)
    assert value(result) == [["GET", "/a?b=1", ""], ["POST", "/a", b"hi".hex()], ["GET", "/b", ""]]


def test_a_name_goes_to_the_proxy_unresolved(client, sites):
    source = 'def main = Net::HTTP.get(URI("http://unlisted.invalid/"))'
    page = value(client.execute("ruby", source, network=[sites[0].host]))
    assert 'Add "unlisted.invalid"' in page


def test_no_proxy_reaches_the_tools_own_server(start_server, client, sites):
    if start_server.backend == "confined":
        pytest.skip("a confined tool cannot listen")
    source = """
        def main
          server = TCPServer.new("127.0.0.1", 0)
          Thread.new do
            peer = server.accept
            peer.gets("\\r\\n\\r\\n")
            peer.write("HTTP/1.1 200 OK\\r\\nContent-Length: 3\\r\\n\\r\\nown")
          end
          ENV["no_proxy"] = "127.0.0.1"
          Net::HTTP.get("127.0.0.1", "/", server.addr[1])
        end
    """
    assert value(client.execute("ruby", source, network=[sites[0].host])) == "own"


def test_a_plain_call_loads_nothing_for_the_network(client):
    source = "def main = $LOADED_FEATURES.grep(%r{/(socket|http|openssl|comments)\\.rb})"
    assert value(client.execute("ruby", source)) == []


def test_a_secret_is_there_as_the_source_loads_and_for_programs(client):
    source = """
        SEEN = [ENV["API_KEY"], `printenv API_KEY`.chomp]
        def main = SEEN.map { |text| text&.reverse }
    """
    assert value(client.execute("ruby", source, secrets=["API_KEY"])) == ["é-emases"] * 2
    assert value(client.execute("ruby", source)) == [None, ""]


def test_values_cross_to_a_tool_as_results_and_inputs_do(client):
    source = """
        def main
          answer = call_tool(:relay, day: Date.new(2030, 1, 31), big: 10**30, whole: 2.0)
          [answer[:day], answer["big"].to_s, answer[:whole].class.name, call_tool("relay")]
        end
    """
    result = client.execute("ruby", source, tools={"relay": lambda given: given})
    assert value(result) == ["2030-01-31", str(10**30), "Float", None]


def test_threads_call_tools_at_once(client):
    source = 'def main = (1..4).map { |n| Thread.new { call_tool("double", n) } }.map(&:value)'
    assert value(client.execute("ruby", source, tools={"double": lambda n: 2 * n})) == [2, 4, 6, 8]


def test_a_tool_error_has_a_status(client):
    source = """
        class ToolError < StandardError
          def initialize(code:) = super("the tool's own")
        end
        def main
          [["fails", 1], ["other", 1], ["a 1\\nb", 1], ["fails", -> {}]].map do |name, input|
            call_tool(name, input)
          rescue ToolError => e
            e.status
          end
        end
    """
    result = client.execute("ruby", source, tools={"fails": lambda _: 1 / 0})
    assert value(result) == ["error", "permission_denied", "not_found", "invalid_input"]


def test_an_uncaught_tool_error_has_the_callers_line(client):
    error = client.execute("ruby", 'def main\n  call_tool("other")\nend').error
    assert (error.type, error.line) == ("ToolError", 2)
    assert "tool_calls" not in error.traceback


def test_a_session_keeps_methods_and_classes_through_errors(client):
    with client.session("ruby") as session:
        assert value(session.run("def twice(n) = n\nPoint = Struct.new(:x)\nx = 4")) is None
        assert value(session.run("def twice(n) = 2 * Integer(n)")) is None
        syntax, raised = session.run("x = 0\nx = = 2").error, session.run("\n\ntwice('a')").error
        assert (syntax.type, syntax.line) == ("SyntaxError", 2)
        assert (raised.type, raised.line) == ("ArgumentError", 3)
        assert value(session.run("Point.new(twice(x))")) == {"x": 8}


def test_a_session_shows_what_has_no_json_form(client):
    with client.session("ruby") as session:
        assert value(session.run("(1..).lazy")) == "#<Enumerator::Lazy: 1..>"
        assert value(session.run("[Comparable]")) == "[Comparable]"
        assert value(session.run("BasicObject.new")).startswith("#<BasicObject")
        assert value(session.run("# nothing")) is None


def test_a_fork_does_not_take_the_next_step(client):
    with client.session("ruby") as session:
        assert value(session.run("Process.wait if (child = fork)\n!!child")) is True
        assert value(session.run("!!child")) is True


@pytest.mark.parametrize(
    ("above", "description"),
    [
        ("# Adds up.\n#\n# Any numbers.\n# @param input [Array]\n", "Adds up.\n\nAny numbers."),
        ("#!/usr/bin/env ruby\n# frozen_string_literal: true\n# Adds é.\n", "Adds é."),
        ("# A licence.\n\n", ""),
    ],
)
def test_the_comment_above_the_entry_point_describes_the_tool(client, request, above, description):
    name = f"described_{request.node.callspec.indices['above']}"
    client.register_tool(name, "ruby", f"{above}def main(input) = raise('not to be called')")
    assert client.get_tool(name).description == description
