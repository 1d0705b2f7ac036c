# frozen_string_literal: true

module Toolcell
  # The source has no method to call.
  class EntryPointError < StandardError; end

  # The tool's parameters refuse the input.
  class InputError < StandardError; end

  # The returned value has no JSON form.
  class ResultError < StandardError; end

  # A session's step exited with a code other than 0.
  class ExitError < StandardError; end

  # The body of an error reply: about the user's file, with no harness frames.
  module Failure
    # Two spellings, where the runtime's folder is reached through a link.
    HARNESS = Regexp.union("#{__dir__}/", "#{File.dirname($PROGRAM_NAME)}/")
    HOW_TO_INSTALL = "List its gem in the tool's `dependencies`, or put it in the tool's folder."

    class << self
      def describe(error, source)
        hide_harness(error)
        type = (error.class.name || "Error").delete_prefix("Toolcell::")
        message = text(error.message).chomp
        places = error.is_a?(SyntaxError) ? [message, *error.backtrace] : error.backtrace.to_a
        line = places.join("\n")[/^#{Regexp.escape(source)}:(\d+)/, 1]&.to_i
        message += ". #{HOW_TO_INSTALL}" if error.is_a?(LoadError)
        { type: type, message: message, line: line, traceback: traceback(error) }
      end

      private

      def hide_harness(error)
        while error
          frames = error.backtrace.to_a.reject { |frame| frame.start_with?(HARNESS) }
          error.set_backtrace(frames) unless error.frozen?
          error = error.cause
        end
      end

      # The text that Ruby itself would print. For an error with no frames, it names the caller.
      def traceback(error)
        report = text(error.full_message(highlight: false, order: :top))
        "#{report.gsub(/^#{HARNESS}.*?: /, "").chomp}\n"
      end

      def text(message)
        message.to_s.dup.force_encoding(Encoding::UTF_8).scrub
      end
    end
  end
end
