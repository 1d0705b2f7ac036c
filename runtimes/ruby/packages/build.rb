# frozen_string_literal: true

# Installs the gems that fetch.rb downloaded. Their build scripts run here, with no network.

require "fileutils"
require "rubygems/installer"
require_relative "packages"

module Toolcell
  module Build
    TARGET = "#{ENV.fetch("TOOLCELL_SCRATCH")}/packages".freeze

    class << self
      def run(arguments)
        direct = arguments.map { |text| text[/\A[\w.-]+/] }
        # A gem's build script may require the gems that were installed before it.
        ENV["GEM_PATH"] = "#{TARGET}:"
        Gem.clear_paths
        rows = Packages.rows("versions").map do |name, version|
          spec = install(Packages.download(name)) if File.exist?(Packages.download(name))
          [name, version, *(main_file(spec) if direct.include?(name))].join(" ")
        end
        File.write("#{TARGET}/#{Packages::LIST}", rows.join("\n"))
        FileUtils.rm_rf(["#{TARGET}/cache", *Dir["#{TARGET}/gems/*/ext/**/*.o"]])
      end

      private

      def install(file)
        installer = Gem::Installer.at(file, install_dir: TARGET, ignore_dependencies: true, wrappers: true)
        puts "installing #{installer.spec.full_name}"
        installer.install
      rescue Gem::Ext::BuildError => e
        warn e.message.sub(/^Gem files will remain.*/m, "").strip
        abort "cannot compile the native extension of #{installer.spec.full_name}. #{advice}"
      end

      def advice
        missing = [RbConfig::CONFIG["CC"].split.first, "make"].reject { |name| program?(name) }
        missing << "Ruby's headers" unless File.exist?("#{RbConfig::CONFIG["rubyhdrdir"]}/ruby.h")
        return "It may need a system library, and it cannot download one." if missing.empty?

        "Missing: #{missing.join(", ")} (apt-get install ruby-dev gcc make)."
      end

      def program?(name)
        ENV["PATH"].split(":").any? { |folder| File.executable?(File.expand_path(name, folder)) }
      end

      # What a tool that depends on this gem will probably require.
      def main_file(spec)
        files = spec.full_require_paths.flat_map { |folder| Dir.glob("**/*.{rb,so}", base: folder) }
        features = files.map { |file| file.delete_suffix(File.extname(file)) }.uniq
        outermost = features.grep_v(%r{/})
        named = [spec.name, spec.name.tr("-", "/"), spec.name.tr("-", "_")] & features
        named.first || (outermost.first if outermost.one?)
      end
    end
  end
end

$stdout.sync = true
begin
  Toolcell::Build.run(ARGV)
rescue Gem::Exception => e
  abort "cannot install the gems: #{e.message}"
end
