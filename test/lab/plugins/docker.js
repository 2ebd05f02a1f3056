// The `docker` plugin: the real provider, behind the bridge.
import { join } from "node:path";
import { serveBridgedProvider } from "./bridge.js";

await serveBridgedProvider("docker", join(process.env.LAB_DIR, "bin", "terraform-provider-docker"), {
  types: { "docker:index/remoteImage:RemoteImage": "docker:index/image:Image" },
  properties: {
    "docker:index/container:Container": { command: "commands", networksAdvanced: "networksAdvanceds" },
  },
});
