// A program for E2B's JavaScript SDK, with nothing of Stockade's in it.
import { CommandExitError, Sandbox } from "e2b";

const sandbox = await Sandbox.create({ timeoutMs: 300_000 });
try {
  await sandbox.files.write("job.py", "print(6 * 7)");
  await sandbox.commands.run("python job.py", { onStdout: (text) => process.stdout.write(text) });

  await sandbox.commands.run("exit 3").catch((error) => {
    if (!(error instanceof CommandExitError)) throw error;
    console.log(`exit code ${error.exitCode}`);
  });

  await sandbox.pause();
  const again = await Sandbox.connect(sandbox.sandboxId);
  console.log(`kept: ${await again.files.read("job.py")}`);
} finally {
  await sandbox.kill();
}
console.log(`running: ${await sandbox.isRunning()}`);
