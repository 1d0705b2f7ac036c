# frozen_string_literal: true

# The Ruby harness: preload, fork, then load the tool as a real file and call it.

require_relative "packages/packages"
# First, because the harness's own `require`s would settle on Ruby's versions of json and the like.
Toolcell::Packages.activate

require_relative "libc"
require_relative "warm_parent"
require_relative "request"
require_relative "parameters"
require_relative "entry_point"
require_relative "input"
require_relative "json_values"
require_relative "errors"
require_relative "tool_calls"
require_relative "interrupts"
require_relative "autorun"
require_relative "large_values"
require_relative "session"
require_relative "shutdown"
require_relative "setup"
require_relative "imports/imports"

module Toolcell
  module Harness
    # Tools use these without a `require`, and they hardly slow a fork.
    COMMON_LIBRARIES = %w[json set date time].freeze
    WARMUP = File.join(__dir__, "warmup.rb")
    SAMPLE_REQUEST = '{"mode": "tool", "entries": [["toolcell_sample", "value"]], "by_name": "inferred"}'

    class << self
      def preload
        COMMON_LIBRARIES.each { |name| require name }
        warm_up # Makes what it needs before the heap is compacted.
        # Before the named libraries, because not every C extension survives it.
        WarmParent.compact_heap
        require_relative "network" if ENV["http_proxy"]
        Packages.preload
        WarmParent.preloads.each do |name|
          require name
        rescue LoadError => e
          abort "cannot preload #{name.inspect}: #{e.message}. List its gem in the tool's `dependencies`."
        end
        Imports.start
        warm_up # Fills Ruby's method caches once, for every child.
      end

      def prepare_child(has_time)
        Random.srand
        has_time ? warm_up : Shutdown.note_open_files
      end

      # Returns the exit code.
      def serve(request)
        # Last, so that a tool named `json` can still require the real one.
        $LOAD_PATH.push(File.dirname(request.source))
        Session.new.serve(request) if request.mode == "session"
        source = request.source
        if request.mode == "setup"
          entry = Setup.run(request)
          request = Request.await
        else
          value = load_source(request)
        end
        request.reply(*call(entry || EntryPoint.find(request), request)) unless request.script?
        request.reply("value", Session.new.last_value(request.source, value)) if request.last_value
        0
      rescue NoMemoryError
        request.reply("memory_limit")
        1
      rescue Exception => e # rubocop:disable Lint/RescueException
        Kernel.raise if SystemExit === e || (SignalException === e && request.mode != "setup")
        report(e, request, source || request.source)
        1
      end

      private

      # Runs the common code now, so that the real call does not wait for its page faults.
      def warm_up
        request = Request.new(JSON.parse(SAMPLE_REQUEST), '{"a": [1, "b"]}')
        Kernel.load(WARMUP)
        EntryPoint.find(request, WARMUP).call(request.take_input)
        Object.remove_method(:toolcell_sample)
        Shutdown.note_open_files
        Shutdown.flush
      end

      def load_source(request)
        path = request.source
        if request.script?
          $PROGRAM_NAME = path
          define_data(path)
        end
        return Kernel.load(path) unless request.last_value

        RubyVM::InstructionSequence.compile_file(path).eval
      end

      # Ruby defines DATA only for the program that it was started with.
      def define_data(path)
        marker = File.binread(path).match(/^__END__$\n?/) or return
        Object.const_set(:DATA, File.open(path).tap { |file| file.seek(marker.end(0)) })
      end

      def call(entry, request)
        return entry.call(request.take_input) unless request.mode == "inspect"

        EntryPoint.setup(request) if request.setup
        ["value", JsonValues.encode(entry.inspection)]
      end

      def report(error, request, source)
        failure = Failure.describe(error, source)
        STDERR.write(failure[:traceback]) if request.script? && !STDERR.closed?
        request.reply(error.is_a?(InputError) ? "invalid_input" : "error", JsonValues.encode(failure))
      end
    end
  end
end

Toolcell::Shutdown.install
Toolcell::Harness.preload
Toolcell::Harness.prepare_child(Toolcell::WarmParent.fork_children)
Kernel.exit(Toolcell::Harness.serve(Toolcell::Request.await))
