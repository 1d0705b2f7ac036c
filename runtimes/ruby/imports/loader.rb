# frozen_string_literal: true

require_relative "library"
require_relative "trial"

module Toolcell
  module Imports
    # Loads and hides, in the parent, those of the named libraries that pass their trial.
    class Loader
      SECONDS = 60

      def initialize(names)
        @names = names
        @tried = {}
        @deadline = now + SECONDS
      end

      # Returns each Library by name.
      def run
        # Psych would load these in each call that parses.
        %w[UTF-16LE UTF-16BE].each { |encoding| String.new("ab", encoding: encoding).valid_encoding? }
        Mixins.postpone { @names.each { |name| library(name) } }
        $LOAD_PATH.resolve_feature_path("json") # Ruby indexes the loaded files again now, not in each child.
        @tried.compact
      end

      private

      def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

      def library(name)
        @tried.fetch(name) do
          @tried[name] = nil # Libraries may require one another.
          @tried[name] = load_hidden(name) if now < @deadline && !name.start_with?("rubygems", "bundler")
        end
      end

      def load_hidden(name)
        main_file, *others = Trial.run { survey(name) }
        return unless main_file

        same = @tried.each_value.find { |library| library&.files&.last == main_file } # "etc" and "etc.so"
        return same if same

        needs = others.filter_map { |other| library(other) }
        needs.reject! { |needed| needed.each_library.any? { |library| library.files.include?(main_file) } }
        modules = all_modules
        positions = Trial.run { rehearse(name, needs, modules) } or return
        Library.new(name, needs) { Changes.new(modules.values_at(*positions.map(&:to_i))) { require name } }
      end

      # Its main file, and the other libraries that it requires. Each of those is hidden by itself,
      # since a program may ask for it alone.
      def survey(name)
        word, names, others, inside = Library.word(name), @names, [], nil
        Imports.define_singleton_method(:import) do |other, &plain_require|
          next plain_require.call if inside || other == name || !(NAME === other)
          next plain_require.call if Library.word(other) == word && !names.include?(other)

          others << (inside = other)
          plain_require.call
        ensure
          inside = nil if inside.equal?(other)
        end
        before = $LOADED_FEATURES.dup
        raise "it is loaded already" unless require name

        # An extension may require its library's main file from C, unseen.
        whole = ($LOADED_FEATURES - before)[...-1].any? { |file| file.end_with?("/#{word}.rb") }
        [$LOADED_FEATURES.last, *(word if whole), *others.uniq]
      end

      # The positions of the modules that it changes.
      def rehearse(name, needs, modules)
        changes = before = nil
        library = Library.new(name, needs) do
          changes = Changes.new(modules) do |members|
            Trial.watch(before = members.dup) { require name or raise "it is loaded already" }
          end
        end
        needs.each(&:show)
        raise "it leaves a trace" unless before.values_at(*changes.positions).all?(&:current?)
        # An extension keeps its classes in C variables, so it can belong to only one library.
        raise "it shares an extension" if (library.files.grep(/\.so\z/) & @tried.values.compact.flat_map(&:files)).any?
        raise "it cannot be shown" unless library.show

        changes.positions
      end

      # Those of RubyGems and the harness change as they work.
      def all_modules
        modules = ObjectSpace.each_object(Module).reject { |mod| mod.singleton_class? && mod < Module }
        modules.reject! { |mod| Members.reflect(mod, :name)&.match?(/\A(Gem|Toolcell)\b/) }
        modules + modules.reject(&:singleton_class?).map(&:singleton_class)
      end
    end
  end
end
