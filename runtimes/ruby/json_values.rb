# frozen_string_literal: true

module Toolcell
  # Turns what a Ruby tool returns into the JSON that a person would expect.
  module JsonValues
    MAX_DEPTH = 1000

    class << self
      def encode(value)
        JSON.generate(plain(value, 0), max_nesting: false)
      end

      def utf8(text)
        unless text.encoding == Encoding::UTF_8
          unlabelled = [Encoding::BINARY, Encoding::US_ASCII].include?(text.encoding)
          text = unlabelled ? text.dup.force_encoding(Encoding::UTF_8) : text.encode(Encoding::UTF_8)
        end
        return text if text.valid_encoding?

        refuse("holds bytes that are not UTF-8. Write them to a file, or encode them with base64.")
      end

      private

      # JSON.generate alone would quietly turn whatever it does not know into its `to_s`.
      def plain(value, depth)
        refuse("has a cycle, or is nested over #{MAX_DEPTH} deep") if depth > MAX_DEPTH
        case value
        when String then utf8(value)
        when Integer, nil, true, false then value
        when Float then value if value.finite?
        when Symbol then utf8(value.name)
        when Array then value.map { |item| plain(item, depth + 1) }
        when Hash then plain_hash(value, depth + 1)
        else plain(convert(value), depth + 1)
        end
      end

      def plain_hash(hash, depth)
        members = {}
        hash.each_pair do |key, item|
          key = plain(key, depth)
          key = encode(key) unless key.is_a?(String)
          # In the input, a symbol stands for the string, so `input.merge(a: 1)` replaces "a".
          repeated(key) if members.key?(key) && !(hash.is_a?(Input) && hash.keys.include?(key.to_sym))
          members[key] = plain(item, depth)
        end
        members
      end

      def repeated(key)
        refuse("has the key #{key.inspect} twice in one object. Make its keys differ, or return pairs.")
      end

      def from_csv_row(row)
        row.headers.tally.each { |header, count| repeated(header) if count > 1 }
        row.to_h
      end

      # Take one step from a value that JSON does not know towards one that it does.
      def convert(value)
        case value
        when Time then value.iso8601(value.subsec.zero? ? 0 : 6)
        when Date then value.iso8601
        when Rational then value.to_f
        when Proc, Method, UnboundMethod, Module
          refuse("holds a function or class (#{value.class}), which has no JSON form")
        when Range then value.end.nil? || value.size == Float::INFINITY ? unknown(value) : value.to_a
        when IO then unknown(value)
        else convert_object(value)
        end
      end

      def convert_object(value)
        if a?(value, :BigDecimal) then from_decimal(value)
        elsif a?(value, :Pathname) || a?(value, :URI) then value.to_s
        elsif a?(value, :Matrix) || a?(value, :Vector) then value.to_a
        elsif defined?(::CSV::Row) && value.is_a?(::CSV::Row) then from_csv_row(value)
        elsif value.respond_to?(:as_json) then value.as_json
        elsif own_to_json?(value) then JSON.parse(value.to_json, max_nesting: false, allow_nan: true)
        elsif value.respond_to?(:to_h) && owner(value, :to_h) != Enumerable then value.to_h
        elsif value.is_a?(Enumerable) then value.to_a
        else unknown(value)
        end
      end

      # `is_a?` without the `require`: a library that is not loaded has no instances.
      def a?(value, name)
        Object.const_defined?(name) && Object.const_get(name) === value
      end

      # Not `value.method`, which a Struct may have as a member.
      def owner(value, name)
        Kernel.instance_method(:method).bind_call(value, name).owner
      end

      def own_to_json?(value)
        !(Object <= owner(value, :to_json))
      end

      # A number where a reader's double keeps every digit, and a string otherwise.
      def from_decimal(value)
        return unless value.finite?
        return value.to_i if value.frac.zero?

        float = value.to_f
        Kernel.BigDecimal(float.to_s) == value ? float : value.to_s("F")
      end

      def unknown(value)
        refuse("holds an object of class #{value.class}, which has no JSON form. " \
               "Return a Hash, Array, String, number, boolean or nil, or give the class a `to_h`.")
      end

      def refuse(reason)
        Kernel.raise ResultError, "the result #{reason}"
      end
    end
  end
end
