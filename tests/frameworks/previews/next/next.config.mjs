export default { output: "standalone", images: { unoptimized: true }, experimental: { cpus: 1 } };
