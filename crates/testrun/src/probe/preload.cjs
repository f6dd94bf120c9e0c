// Every Node program of a check loads this first. It makes Jest and Vitest write their JSON report too.
const runner = /\/(?:\.bin|jest(?:-cli)?\/bin|vitest)\/(jest|vitest)(?:\.m?js)?$/.exec(process.argv[1] ?? "")?.[1];
const given = (pattern) => process.argv.some((word) => pattern.test(word));

if (runner && !given(/^--(json|outputFile|reporter=json)/)) {
  const { env, argv } = process;
  // A runner that a test starts is that test's business.
  env.NODE_OPTIONS = (env.NODE_OPTIONS ?? "").replace(`--require "${__filename}"`, "");
  const report = `${__dirname}/report`;
  const added = (env.STOCKADE_TEST_FILES ?? "").split(" ").filter(Boolean);
  if (env.STOCKADE_TEST_TITLES && !given(/^(-t$|--testNamePattern)/)) {
    added.unshift(`--testNamePattern=${env.STOCKADE_TEST_TITLES}`);
  }
  if (env.STOCKADE_TEST_GO_ON) {
    const bail = argv.findIndex((word) => /^(-b|--bail(=.*)?)$/.test(word));
    if (bail >= 0) argv.splice(bail, /^\d+$/.test(argv[bail + 1]) ? 2 : 1);
    added.unshift("--bail=0");
  }
  if (runner === "jest") {
    added.unshift("--json", "--testLocationInResults", `--outputFile=${report}`);
  } else {
    added.unshift(...(given(/^--reporter/) ? [] : ["--reporter=default"]), "--reporter=json", `--outputFile.json=${report}`);
  }
  argv.splice(argv.includes("--") ? argv.indexOf("--") : argv.length, 0, ...added);
}
