// Asks Jest to write its results to a file too, unless the test command has its own use for them.
// The file is written by Jest's main process, whatever the code under test prints.

var isJest = /[\\/]jest(\.js)?$/.test(process.argv[1] || "");
var reportsAlready = process.argv.some(function (argument) {
  return /^--(json|outputFile)/.test(argument);
});

// A Jest that a test starts is no part of this run.
if (isJest && !reportsAlready && !process.env.JEST_WORKER_ID) {
  process.argv.splice(2, 0, "--json", "--outputFile=" + __dirname + "/report-" + process.pid + ".json");
}
