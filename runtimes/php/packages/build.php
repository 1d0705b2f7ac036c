<?php

/**
 * Lists the classes that the warm parent compiles ahead. A class can fail to load with an error
 * that nothing catches, so each is tried here first, in a process that may die.
 */

declare(strict_types=1);

namespace Toolcell;

require __DIR__ . '/Packages.php';

define('FOLDER', getenv('TOOLCELL_SCRATCH') . '/packages');
const CLASS_LIST = FOLDER . '/' . Packages::CLASS_LIST;
define('LAST_TRIED', sys_get_temp_dir() . '/last-tried');
const TRIAL = '--trial';
// Compiled code makes every fork slower, whether the call uses it or not.
const MAX_BYTES = 4 << 20;
const MAX_SECONDS = 30;

/** @return list<string> those of the direct dependencies first */
function candidates(array $dependencies): array
{
    $direct = array_map(fn ($text) => strtolower(strtok($text, ': ')), $dependencies);
    $groups = [[], []];
    foreach (require FOLDER . '/vendor/composer/autoload_classmap.php' as $class => $file) {
        $inPackage = preg_match('~/vendor/([^/]+/[^/]+)/~', $file, $match);
        if ($inPackage && !preg_match('~/(tests?|testing|fixtures)/~i', $file)) {
            $groups[in_array($match[1], $direct) ? 0 : 1][$class] = filesize($file);
        }
    }
    $classes = [];
    $room = MAX_BYTES;
    foreach ($groups[0] + $groups[1] as $class => $size) {
        if ($size <= $room) {
            $room -= $size;
            $classes[] = $class;
        }
    }
    return $classes;
}

/** Leaves in LAST_TRIED the position of the class that it stopped at. */
function trial(): void
{
    require FOLDER . '/vendor/autoload.php';
    error_reporting(0);
    $classes = file(CLASS_LIST, FILE_IGNORE_NEW_LINES);
    foreach ($classes as $position => $class) {
        file_put_contents(LAST_TRIED, $position);
        class_exists($class);
    }
    file_put_contents(LAST_TRIED, count($classes));
}

/** How many of the classes load before one fails. */
function countLoadable(array $classes): int
{
    file_put_contents(CLASS_LIST, implode("\n", $classes));
    file_put_contents(LAST_TRIED, '');
    $settings = ['-d', 'memory_limit=-1', '-d', 'display_errors=1', '-d', 'log_errors=0'];
    $command = [PHP_BINARY, ...$settings, __FILE__, TRIAL];
    $process = proc_open($command, [1 => ['pipe', 'w'], 2 => ['redirect', 1]], $pipes);
    $output = stream_get_contents($pipes[1]);
    proc_close($process);
    $position = file_get_contents(LAST_TRIED);
    if ($position === '') {
        $cause = trim(explode('Stack trace:', $output)[0]) ?: 'it exits';
        fwrite(STDERR, "a file that the packages always load fails: $cause\n");
        exit(1);
    }
    return (int) $position;
}

function build(array $dependencies): void
{
    $classes = candidates($dependencies);
    $deadline = time() + MAX_SECONDS;
    while (($count = countLoadable($classes)) < count($classes)) {
        array_splice($classes, $count, time() < $deadline ? 1 : null);
    }
    echo "classes to compile ahead: $count\n";
}

$argv[1] === TRIAL ? trial() : build(array_slice($argv, 1));
