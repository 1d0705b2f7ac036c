# frozen_string_literal: true

module Toolcell
  # The child's half of a session: one reply for each step.
  class Session
    # Ruby gives these a value, but nobody writes one to see it, and it may be huge.
    STATEMENTS = %i[LASGN DASGN DASGN_CURR IASGN GASGN CDECL MASGN ATTRASGN OP_ASGN1 OP_ASGN2 OP_ASGN_OR
                    OP_ASGN_AND DEFN DEFS CLASS MODULE].freeze

    # In bytes. A script must not fail for the size of a value that it only happened to end with.
    MAX_LAST_VALUE = 50_000
    MAX_LISTED_RANGE = 1_000_000

    def last_value(path, value)
      code = File.read(path, encoding: Encoding::UTF_8)
      # A script that writes or loops does not end that way to see the value.
      unwanted = code.scrub.match?(/\.(write|each|times)\b(.*|.*\n(\s.*\n)*+end)\s*\z/) || ends_with_statement?(code)
      body = encode(unwanted ? nil : value)
      body.bytesize < MAX_LAST_VALUE ? body : '"(too large: print a part)"'
    end

    def initialize
      @scope = TOPLEVEL_BINDING.dup
    end

    # Never returns.
    def serve(request)
      @interrupts = Interrupts.new
      @process = Process.pid
      while request
        Packages.refresh
        reply = run(request.source, request.result_limit)
        Shutdown.flush
        request.reply(*reply)
        request = request.next_step
      end
    end

    private

    def run(path, limit)
      code = File.read(path, encoding: Encoding::UTF_8)
      statement = ends_with_statement?(code)
      @interrupts.allow do
        value = @scope.eval(code, path, 1)
        Autorun.after(code)
        answer(statement ? nil : value, limit)
      end
    rescue SystemExit, SignalException => e
      Kernel.raise unless Process.pid == @process && (SystemExit === e || Interrupt === e)
      SystemExit === e ? exited(e, path) : failed(e, path)
    rescue NoMemoryError
      Kernel.raise
    rescue Exception => e # rubocop:disable Lint/RescueException
      failed(e, path)
    end

    def answer(value, limit)
      preview = LargeValues.preview(value, limit) or return ["value", encode(value)]
      ["shown", "#{JsonValues.encode({ preview: preview, cut: true })}\n"]
    end

    def failed(error, path) = ["error", JsonValues.encode(Failure.describe(error, path))]

    def exited(exit, path)
      return %w[value null] if exit.success?

      error = ExitError.new("the step exited with code #{exit.status}")
      error.set_backtrace(exit.backtrace)
      failed(error, path)
    end

    def ends_with_statement?(code)
      verbose = $VERBOSE
      $VERBOSE = nil # `eval` gives the warnings.
      last = RubyVM::AbstractSyntaxTree.parse(code).children.last
      last = last.children.last while last&.type == :BLOCK
      STATEMENTS.include?(last&.type)
    rescue SyntaxError, ArgumentError
      false
    ensure
      $VERBOSE = verbose
    end

    def encode(value)
      # Encoding these would consume them, or never end.
      lazy = Enumerator === value || (defined?(StringIO) && StringIO === value)
      lazy ||= Range === value && value.size.to_f > MAX_LISTED_RANGE
      lazy ? show(value) : JsonValues.encode(value)
    rescue StandardError
      show(value)
    end

    def show(value)
      text = Kernel === value ? value.inspect : Kernel.instance_method(:to_s).bind_call(value)
      JsonValues.encode(text.to_s.dup.force_encoding(Encoding::UTF_8).scrub)
    end
  end
end
