# frozen_string_literal: true

module Toolcell
  # A tool's own gems: fetch.rb downloads them, build.rb installs them, and the parent loads them.
  module Packages
    FOLDER = "#{ENV.fetch("TOOLCELL_CELL")}/packages".freeze
    DOWNLOADS = "#{ENV.fetch("TMPDIR")}/gems".freeze
    # A line for each gem, after those that it needs: name, version, and perhaps a file to require.
    LIST = "gems.txt"

    class << self
      def download(name) = "#{DOWNLOADS}/#{name}.gem"

      def rows(path) = File.readlines(path).map(&:split)

      def activate
        each_gem { |name, version| gem name, version }
      end

      def preload
        each_gem { |_name, _version, feature| require feature if feature }
      end

      private

      def each_gem
        return unless File.exist?("#{FOLDER}/#{LIST}")

        rows("#{FOLDER}/#{LIST}").each do |row|
          yield row
        rescue Exception # rubocop:disable Lint/RescueException
          next # The tool's own `require` meets this again, and reports it.
        end
      end
    end
  end
end
