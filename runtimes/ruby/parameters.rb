# frozen_string_literal: true

module Toolcell
  autoload :Comments, "#{__dir__}/comments"

  # Gives the input's fields to a method's parameters, by name.
  class Parameters
    POSITIONAL = %i[req opt].freeze
    REQUIRED = %i[req keyreq].freeze
    # The YARD types that no JSON object satisfies.
    JSON_TYPES = {
      "String" => "string", "Symbol" => "string", "Integer" => "integer", "Float" => "number",
      "Numeric" => "number", "Boolean" => "boolean", "Array" => "array", "nil" => "null"
    }.freeze

    def initialize(function)
      @function = function
      @kinds = function.parameters.map(&:first)
      @named = function.parameters.select { |kind, name| name && %i[req opt keyreq key].include?(kind) }
    end

    def positional? = (@kinds & %i[req opt rest]).any?

    def comment = @comment ||= Comments.above(*@function.source_location)

    # Which inputs are not given by name: "none", "not_object", "any", or nil for all.
    def whole_input(by_name, as_text, mentions_json)
      return "none" if by_name == "always" || (!positional? && (@kinds & %i[keyreq key keyrest]).any?)
      return if by_name == "never" || @named.empty? || !POSITIONAL.include?(@kinds.first)
      return "none" if names(*REQUIRED).size > 1 || @kinds.include?(:keyreq)
      return unless (types = json_types(@named.first.last))

      as_text && types.include?("string") ? (mentions_json ? nil : "any") : "not_object"
    end

    # The positional and keyword arguments, or nil if the method takes this input whole.
    def arguments(whole_input, input)
      input = {} if input.nil? && (whole_input == "none" || names(*REQUIRED).empty?)
      given = input.to_h.transform_keys(&:to_sym) if input.is_a?(Hash)
      missing = given && (names(*REQUIRED) - given.keys).first
      return bind(given) if given && !missing
      return unless whole_input == "none"

      Kernel.raise InputError, missing ? "/#{missing} is required" : "the input must be an object"
    end

    def schema
      properties = @named.to_h do |kind, name|
        # A keyword has always been given whatever was sent, nil included.
        types = json_types(name)&.|(kind == :key ? ["null"] : [])
        description = tags.dig(name, 1).to_s
        [name, { type: types&.one? ? types.first : types, description: (description unless description.empty?) }.compact]
      end
      { type: "object", properties: properties, required: names(*REQUIRED) }
    end

    private

    def names(*kinds) = @named.filter_map { |kind, name| name if kinds.include?(kind) }

    def tags
      file, = @function.source_location
      @tags ||= file && File.file?(file) && File.binread(file).include?("@param") ? Comments.parameters(comment) : {}
    end

    # Nil if the parameter has no YARD type, or if that could be an object.
    def json_types(name)
      listed = tags.dig(name, 0)&.gsub(/<.*>|\(.*\)/, "")&.split(",")
      types = listed&.map { |type| JSON_TYPES[type.strip] }
      types.uniq if types&.any? && types.all?
    end

    def bind(given)
      keywords = @kinds.include?(:keyrest) ? given.except(*names(*POSITIONAL)) : given.slice(*names(:keyreq, :key))
      passed = names(:opt).reverse.drop_while { |name| !given.key?(name) }.reverse
      passed.each { |name| given[name] = default(name, given, keywords) unless given.key?(name) }
      [positional(given), keywords]
    end

    def positional(given) = given.values_at(*names(*POSITIONAL) & given.keys)

    # Ruby cannot skip an optional argument, or tell its default. So this builds a lambda with the
    # method's parameter list, which is the shortest text after its name that gives the same list.
    def default(name, given, keywords)
      path, line = @function.source_location
      text = File.read(path).lines.drop(line - 1).join[/\bdef +[^\s(]+(.*)/m, 1].to_s
      earlier = given.except(*names(:opt).drop_while { |other| other != name })
      text.scan(/\)|$/) do
        twin = TOPLEVEL_BINDING.eval("->#{text[0, Regexp.last_match.end(0)]} { binding }")
        next unless twin.parameters == @function.parameters

        return twin.call(*positional(earlier), **keywords).local_variable_get(name)
      rescue SyntaxError
        next
      end
      Kernel.raise InputError, "/#{name} is required, because a later optional field was given"
    end
  end
end
