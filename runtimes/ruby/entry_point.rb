# frozen_string_literal: true

module Toolcell
  # The method to call, and how it takes its input.
  class EntryPoint
    SCRATCH = "#{ENV.fetch("TOOLCELL_SCRATCH")}/".freeze
    MAIN = TOPLEVEL_BINDING.receiver
    # Held apart, because a tool may define a top-level `method` of its own.
    METHOD = Kernel.instance_method(:method)

    def self.find(request, place = SCRATCH)
      request.entries.each do |name, input_as|
        function = lookup(name, place)
        return new(function, input_as == "text", request.by_name, request.mentions_json) if function
      end
      wanted = request.entries.map { |name, _| "#{name}(input)" }.join(" or ")
      Kernel.raise EntryPointError, "no entry point: define #{wanted}, or run the source as a script"
    end

    def self.setup(request)
      lookup(request.setup, SCRATCH) or
        Kernel.raise EntryPointError, "no setup function: define #{request.setup}(), or remove `setup`"
    end

    def self.lookup(name, place)
      return unless MAIN.respond_to?(name, true)

      function = METHOD.bind_call(MAIN, name)
      # A tool named `sleep` or `pp` does not mean Ruby's own method.
      function if function.source_location&.first&.start_with?(place)
    end
    private_class_method :lookup

    def initialize(function, text, by_name, mentions_json)
      @function = function
      @parameters = Parameters.new(function)
      @text = text
      @whole_input = @parameters.whole_input(by_name, text, mentions_json)
    end

    # Returns the reply's kind and body.
    def call(json)
      input = Input.decode(json) if @whole_input || !@text
      positional, keywords = @parameters.arguments(@whole_input, input) if @whole_input
      as_text = @text && positional.to_a.empty?
      positional ||= @parameters.positional? ? [@text ? json : input] : []
      value = @function.call(*positional, **keywords.to_h)
      as_text && value.is_a?(String) ? ["text", JsonValues.utf8(value)] : ["value", JsonValues.encode(value)]
    end

    def inspection
      schema = @parameters.schema if @whole_input
      { description: Comments.summary(@parameters.comment), input_schema: schema, whole_input: @whole_input }.compact
    end
  end
end
