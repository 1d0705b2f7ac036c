# frozen_string_literal: true

module Toolcell
  # One call, or one step of a session, as the child receives it.
  class Request
    # Tell the supervisor that this child is ready, and wait for its call.
    def self.await
      WarmParent::CHANNEL.write("ready #{Process.pid}\n")
      receive.tap { |request| @leaves_early = Process.pid unless request.mode == "session" }
    end

    # Exits. With code 0, the call's reply need not wait for the kernel to free this process.
    def self.leave(exit_code)
      if exit_code.zero? && @leaves_early == Process.pid
        WarmParent::CHANNEL.write("done\n")
        Kernel.sleep(0.1) # The supervisor kills us now, unless the reply was malformed.
      end
    ensure
      Process.exit!(exit_code)
    end

    def self.receive
      channel = WarmParent::CHANNEL
      header = channel.gets or exit!(0)
      $. = 0 # The tool counts its own lines.
      fields = JSON.parse(header)
      ENV.update(fields["env"]) if fields["env"]
      STDOUT.sync = false if fields["buffered"]
      new(fields, channel.read(fields["input_size"]).force_encoding(Encoding::UTF_8))
    end

    attr_reader :mode, :source, :entries, :by_name, :mentions_json, :last_value, :result_limit, :setup

    def initialize(fields, input)
      @mode, @source, @entries = fields.values_at("mode", "source", "entries")
      @by_name, @mentions_json, @last_value = fields.values_at("by_name", "mentions_json", "last_value")
      @result_limit, @setup = fields.values_at("result_limit", "setup")
      @input = input
      @child = Process.pid
    end

    def script? = @mode == "script"

    # Returns the input's JSON text and drops our reference, so that it can be freed early.
    def take_input = @input.tap { @input = nil }

    # Waits for a session's next step. A process that this step forked ends here.
    def next_step = Process.pid == @child ? Request.receive : Process.exit!(0)

    def reply(kind, body = "")
      # A process that the tool forked also reaches this code, and must not reply.
      WarmParent::CHANNEL.write("#{kind} #{body.bytesize}\n", body) if Process.pid == @child
    end
  end
end
